// Calling the agent with the user's credentials, and keeping track of the contact with it.

import { Job, call, failureOf, pause } from "../shared/api.js";
import { changed, model } from "./model.js";
import { takeExchanges } from "./wire.js";

const CHECK_SECONDS = { made: 4, lost: 1, denied: 15 };
const PATIENCE_SECONDS = 12;
const checking = new Job();
let onRegained = () => {};

/** As `call`, but it gives the Failure, or null. One that is about the contact is noted. */
export async function ask(route, parameters, take, options) {
  const failure = await failureOf(callAgent(route, parameters, take, options));
  const isDoubtful = failure?.kind === "unreachable" || (failure?.status === 401 && model.access !== "denied");
  // One failed call may mean little, so the check decides what the page says.
  if (isDoubtful && model.contact !== "lost") checkSoon();
  return failure;
}

/** Begins to check on the agent. `listener` is called whenever it can be used again after a gap. */
export function watchAgent(listener) {
  onRegained = listener;
  checkNow();
}

/** For a start, with this page or with other credentials. */
export function checkNow() {
  checking.start((signal) => keepChecking(signal, { isRoutine: false }));
}

let isCheckUnderWay = false;
function checkSoon() {
  if (!isCheckUnderWay) checking.start((signal) => keepChecking(signal, { isRoutine: true }));
}

function callAgent(route, parameters, take, options) {
  const takeLine = (line) => {
    if (line.wire) takeExchanges(line.wire);
    else take(line);
    changed();
  };
  return call(route, { ...model.credentials, ...parameters }, takeLine, options);
}

async function keepChecking(signal, { isRoutine }) {
  await check({ isRoutine, probes: true }, signal);
  while (true) {
    await pause(
      CHECK_SECONDS[model.access === "denied" && model.contact === "made" ? "denied" : model.contact],
      signal,
    );
    signal.throwIfAborted();
    await check({ isRoutine: true, probes: !canBeUsed() }, signal);
  }
}

async function check(parameters, signal) {
  const couldBeUsed = canBeUsed();
  let defects = [];
  const take = (line) => {
    if (line.agent && JSON.stringify(line.agent) !== JSON.stringify(model.agent)) model.agent = line.agent;
    defects = line.defects ?? defects;
  };
  isCheckUnderWay = true;
  const failure = await failureOf(callAgent("card", parameters, take, { signal, seconds: PATIENCE_SECONDS }));
  isCheckUnderWay = false;
  const isDenied = failure?.kind === "credentials";
  const isLost = Boolean(failure) && !isDenied && failure.status !== 429;
  model.contact = isLost ? "lost" : "made";
  model.contactProblem = isLost ? failure.message : "";
  model.addressDefects = defects;
  if (!isLost) {
    model.access = isDenied ? "denied" : "granted";
    model.accessProblem = isDenied ? failure.message : "";
  }
  if (canBeUsed() && !couldBeUsed) onRegained();
  changed();
}

export function canBeUsed() {
  return model.contact === "made" && model.access === "granted";
}
