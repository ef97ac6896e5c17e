// Calling the agent with the user's credentials, and keeping track of the contact with it.

import { Job, call, failureOf, pause } from "../common/api.js";
import { changed, model } from "./model.js";
import { takeExchanges } from "./wire.js";

const CHECK_SECONDS = { usual: 4, lost: 1, denied: 15 };
const PATIENCE_SECONDS = 12;
const MOST_SLOWDOWN = 16;
const SLOWDOWN_MILLISECONDS = 300_000;
const checking = new Job();
let isCheckUnderWay = false;
let onRegained = () => {};
let slowdown = { factor: 1, until: 0 };

/** As `call`, but it gives the Failure, or null. One that is about the contact is noted. */
export async function ask(route, parameters, take, options) {
  const failure = await callAgent(route, parameters, take, options);
  const isSilent = failure?.kind === "unreachable" && failure.status !== 429;
  const isTurnedAway = failure?.status === 401 && model.access !== "denied";
  // One failed call may mean little, so a check decides what the page says.
  if ((isSilent || isTurnedAway) && model.contact !== "lost" && !isCheckUnderWay) checkNow({ isRoutine: true });
  return failure;
}

/** Begins to check on the agent. `listener` is called whenever it can be used again after a gap. */
export function watchAgent(listener) {
  onRegained = listener;
  checkNow();
}

/** Checks at once, and then from time to time. */
export function checkNow({ isRoutine = false } = {}) {
  checking.start(async (signal) => {
    await check({ isRoutine, probes: true }, signal);
    while (true) {
      await pause(secondsUntilCheck(), signal);
      await check({ isRoutine: true, probes: !isAllWell() }, signal);
    }
  });
}

export const canBeUsed = () => model.contact === "made" && model.access === "granted";

/** A pause between the page's own requests. It is longer for a while after the agent has had too many. */
export const paced = (seconds) => seconds * (Date.now() < slowdown.until ? slowdown.factor : 1);

const isAllWell = () => canBeUsed() && !model.contactProblem;

function secondsUntilCheck() {
  if (model.contact === "lost") return CHECK_SECONDS.lost;
  return model.access === "denied" ? CHECK_SECONDS.denied : CHECK_SECONDS.usual;
}

async function callAgent(route, parameters, take, options) {
  const { credentials } = model;
  const takeLine = (line) => {
    if (credentials !== model.credentials) return; // It is for a caller who has left.
    if (line.wire) takeExchanges(line.wire);
    else take(line);
    changed();
  };
  const failure = await failureOf(call(route, { ...credentials, ...parameters }, takeLine, options));
  if (failure?.status === 429)
    slowdown = { factor: Math.min(MOST_SLOWDOWN, paced(2)), until: Date.now() + SLOWDOWN_MILLISECONDS };
  return failure;
}

async function check(parameters, signal) {
  const before = { couldBeUsed: canBeUsed(), wasAllWell: isAllWell() };
  let hasCard = false;
  let defects = [];
  const take = (line) => {
    hasCard ||= Boolean(line.agent);
    if (line.agent && JSON.stringify(line.agent) !== JSON.stringify(model.agent)) model.agent = line.agent;
    defects = line.defects ?? defects;
  };
  isCheckUnderWay = true;
  const failure = await callAgent("card", parameters, take, { signal, seconds: PATIENCE_SECONDS });
  isCheckUnderWay = false;
  model.addressDefects = defects;
  if (failure?.status === 429) noteBusy(failure, hasCard);
  else noteOutcome(failure, hasCard);
  if ((canBeUsed() && !before.couldBeUsed) || (isAllWell() && !before.wasAllWell)) onRegained();
  changed();
}

// An agent that has had too many requests is there. It tells nothing about credentials that it has refused before.
function noteBusy(failure, hasCard) {
  if (model.access !== "denied") noteOutcome(hasCard || model.agent ? null : failure, hasCard);
}

// An agent that gives its card and then an odd answer to the probe may still take messages, so they are not held back.
function noteOutcome(failure, hasCard) {
  const isDenied = failure?.kind === "credentials";
  const isLost = Boolean(failure) && !isDenied && (failure.kind === "unreachable" || !hasCard);
  model.contact = isLost ? "lost" : "made";
  model.contactProblem = failure && !isDenied ? failure.message : "";
  if (isLost) return;
  model.access = isDenied ? "denied" : "granted";
  model.accessProblem = isDenied ? failure.message : "";
}
