// What a user can do to the chat, and the job that keeps each of its items true.
//
// An item has one job at a time. The job sends the item's outgoing message if it has one, and then follows its task
// for as long as the item is in the chat. Whenever there may have been a gap, the job is started afresh, and the first
// thing that it gets is the whole task.

import { Job } from "../common/api.js";
import { drawNow } from "../common/dom.js";
import { ask } from "./agent.js";
import { follow } from "./following.js";
import { changed, isAtHand, model, newItem, save } from "./model.js";
import { sendOutgoing } from "./sending.js";

const jobs = new WeakMap();

/** Starts every item's job afresh. */
export function catchUp() {
  model.items.forEach(restart);
}

/**
 * For a tab that goes out of view or comes back. A browser gives all its tabs six connections to a server, so one that
 * is hidden lets go of its streams. Other servers than Envoi may not keep what they stream, so theirs are left open.
 */
export function followOnlyInView() {
  if (model.agent?.isEnvoi) model.items.filter((item) => !item.outgoing).forEach(restart);
}

/** Puts these in the place of the chat's items. A message that was held up goes back to where it was typed. */
export function replaceItems(items) {
  model.contextId = "";
  model.composerProblem = "";
  for (const item of model.items) {
    jobs.get(item)?.stop();
    const { outgoing } = item;
    const isUnderWay = outgoing?.mayHaveArrived && !outgoing.problem && !outgoing.isInDoubt;
    if (outgoing && !isUnderWay) returnToComposer(outgoing);
  }
  model.items = items;
  save();
  changed();
}

/** Makes a chat of one task, which the list or its user has named. */
export function openTask(taskId) {
  replaceItems([newItem({ taskId })]);
  catchUp();
}

/** Sends a message to the item's task or, if it has none, as the start of one. */
export function deliver(item, outgoing) {
  item.outgoing = outgoing;
  if (!model.items.includes(item)) model.items.push(item);
  restart(item);
}

/** For a message whose fate is not known. */
export function sendAgain(item) {
  deliver(item, { ...item.outgoing, mayHaveArrived: false, isInDoubt: false, problem: "" });
}

/** Gives up on a message, and puts it back where it was typed. `refusal` is the reason if it was refused. */
export function takeBack(item, refusal) {
  returnToComposer(item.outgoing, refusal);
  item.outgoing = null;
  restart(item);
  if (!item.taskId) model.items = model.items.filter((each) => each !== item);
  save();
  drawNow(); // A refusal may come while the user types, and the next key would wipe out what has been put back.
}

export async function cancel(item) {
  if (item.isCanceling) return;
  item.isCanceling = true;
  changed();
  const failure = await ask("cancel", { taskId: item.taskId }, () => {});
  item.isCanceling = false;
  item.cancelProblem = failure && failure.kind !== "missing" ? `Not canceled. ${failure.message}` : "";
  if (model.items.includes(item)) restart(item);
}

function returnToComposer({ draft, mayHaveArrived }, refusal) {
  const text = [draft.text, model.draft.text].filter(Boolean).join("\n");
  const attachments = [...draft.attachments.filter(isAtHand), ...model.draft.attachments];
  // A refusal tells the user if the task has moved on, so the composer need not do that again.
  model.draft = { ...draft, text, attachments, writtenFor: refusal ? null : draft.writtenFor };
  const doubt = mayHaveArrived ? "The agent may have this message already." : "";
  model.composerProblem = [refusal, doubt].filter(Boolean).join(" ") || "This message was not sent.";
}

function restart(item) {
  if (!jobs.has(item)) jobs.set(item, new Job());
  jobs.get(item).start(async (signal) => {
    const refusal = item.outgoing && (await sendOutgoing(item, signal));
    signal.throwIfAborted();
    if (refusal) takeBack(item, refusal);
    else if (item.taskId && item.task?.isKept !== false) await follow(item, signal);
  });
  changed();
}
