// Keeping each item of the chat true.
//
// An item has one job at a time. The job delivers the item's outgoing message if it has one, and then follows its task
// for as long as the item is in the chat. Whenever there may have been a gap, the job is started afresh, and the first
// thing that it gets is the whole task.

import { Job, pause } from "../shared/api.js";
import { isRunning, isWaiting, withFrame } from "../shared/frames.js";
import { ask, canBeUsed } from "./agent.js";
import { changed, model, newDraft, newItem, save, stateOf } from "./model.js";

const MOST_STATUSES = 200;
const RETRY_SECONDS = 1;
const WAITING_SECONDS = { first: 1, longest: 4 }; // Another client may answer or cancel a task that waits.
const ENDED_SECONDS = 15; // And one that has ended may be erased.
const jobs = new WeakMap();

/** Starts every item's job afresh. */
export function catchUp() {
  model.items.forEach(restart);
}

/** Puts these in the place of the chat's items. */
export function replaceItems(items) {
  for (const item of model.items) if (!items.includes(item)) jobs.get(item)?.stop();
  model.items = items;
  save();
  changed();
}

/** Sends a message to the item's task or, if it has none, as the start of one. */
export function deliver(item, outgoing) {
  item.outgoing = outgoing;
  if (!model.items.includes(item)) model.items.push(item);
  restart(item);
}

/** For a message whose fate is not known. */
export function sendAgain(item) {
  deliver(item, { ...item.outgoing, mayHaveArrived: false, isInDoubt: false });
}

/** Gives up on a message, and puts it back where it was typed. */
export function takeBack(item, problem = "") {
  const { draft } = item.outgoing;
  const text = [draft.text, model.draft.text].filter(Boolean).join("\n");
  const attachments = [...draft.attachments.filter(isAtHand), ...model.draft.attachments];
  model.draft = { ...draft, text, attachments };
  model.composerProblem = problem;
  item.outgoing = null;
  if (item.taskId) restart(item);
  replaceItems(model.items.filter((each) => each !== item || item.taskId));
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

/** Makes a chat of one task, which the list or its user has named. */
export function openTask(taskId) {
  const item = newItem({ taskId });
  model.contextId = "";
  model.composerProblem = "";
  replaceItems([item]);
  restart(item);
}

export function newChat() {
  model.contextId = "";
  model.composerProblem = "";
  model.draft = { ...newDraft(), text: model.draft.text };
  replaceItems([]);
}

function restart(item) {
  if (!jobs.has(item)) jobs.set(item, new Job());
  jobs.get(item).start(async (signal) => {
    while (item.outgoing && !item.outgoing.isInDoubt) await tryToSend(item, signal);
    if (item.taskId && item.task?.isKept !== false) await follow(item, signal);
  });
  changed();
}

async function tryToSend(item, signal) {
  const { outgoing } = item;
  if (model.contact !== "made") return wait(RETRY_SECONDS, signal);
  const isRepeatable = model.agent?.repeatsSafely && outgoing.draft.attachments.every(isAtHand);
  if (outgoing.mayHaveArrived && !isRepeatable) {
    outgoing.isInDoubt = true;
    return changed();
  }
  const hadMaybeArrived = outgoing.mayHaveArrived;
  outgoing.mayHaveArrived = true;
  save();
  const files = outgoing.draft.attachments.filter((each) => !each.url).map((each) => each.file);
  const failure = await ask("send", parametersOf(item), (line) => take(item, line, outgoing), { files, signal });
  if (item.outgoing !== outgoing) return; // The agent has taken it, and whatever has failed since is for `follow`.
  if (failure?.taskId) {
    Object.assign(item, { taskId: failure.taskId, outgoing: null });
  } else if (failure && failure.kind !== "unreachable") {
    takeBack(item, failure.message);
    signal.throwIfAborted();
  } else {
    outgoing.mayHaveArrived = hadMaybeArrived || !failure?.wasNotTaken;
    outgoing.problem = failure?.message;
    await wait(RETRY_SECONDS, signal);
  }
}

function parametersOf({ taskId, outgoing: { messageId, prompt, contextId, draft, hasForm } }) {
  const files = draft.attachments.map(({ name, size, mediaType, url }) => ({ name, size, mediaType, url }));
  const { text, skill, form } = draft;
  return { messageId, taskId, contextId, prompt, text, files, skill, form: hasForm ? form : null };
}

async function follow(item, signal) {
  let isRoutine = Boolean(item.task);
  let seconds = WAITING_SECONDS.first;
  while (true) {
    const parameters = {
      taskId: item.taskId,
      version: item.task?.version,
      messageId: item.outgoing?.messageId,
      isRoutine,
    };
    const failure = await ask("follow", parameters, (line) => take(item, line), { signal });
    takeOutcome(item, failure);
    signal.throwIfAborted();
    isRoutine = true;
    seconds = Math.min(seconds * 1.25, WAITING_SECONDS.longest);
    if (failure ? failure.kind === "unreachable" && canBeUsed() : isRunning(stateOf(item)))
      await wait(RETRY_SECONDS, signal);
    else await wait(isWaiting(stateOf(item)) ? seconds : Math.max(ENDED_SECONDS, 3 * model.items.length), signal);
  }
}

function takeOutcome(item, failure) {
  item.problem = failure?.kind === "refused" ? failure.message : "";
  if (failure?.kind === "missing") {
    Object.assign(item, { isGone: true, task: null, last: null, said: null, statuses: [] });
    if (item.isUnconfirmed) replaceItems(model.items.filter((each) => each !== item));
  }
  changed();
}

// The first frame of a send shows that the agent has taken the message.
function take(item, { task: frame, hasMessage }, sent) {
  if (hasMessage) item.outgoing = null;
  if (!frame) return;
  const isNews = item.task?.prompt !== frame.prompt || item.isUnconfirmed || frame.isKept === false;
  if (sent && item.outgoing === sent) {
    item.said ??= item.taskId ? null : sent.entry;
    item.outgoing = null;
  }
  if (item.task?.state !== frame.state) item.cancelProblem = "";
  Object.assign(item, {
    task: withFrame(item.task, frame),
    taskId: frame.id,
    isGone: false,
    isUnconfirmed: false,
    problem: "",
  });
  if (item.task.entries[0]?.kind === "caller") item.said = null;
  item.statuses = [...item.statuses, ...frame.statuses].slice(-MOST_STATUSES);
  if (item === model.items.at(-1) || !model.contextId) model.contextId = frame.contextId || model.contextId;
  if (isNews) save();
}

// A reload loses the files that were not uploaded.
function isAtHand(attachment) {
  return Boolean(attachment.url || attachment.file);
}

async function wait(seconds, signal) {
  await pause(seconds, signal);
  signal.throwIfAborted();
}
