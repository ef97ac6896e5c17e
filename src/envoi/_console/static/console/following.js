// Following an item's task: by its events while it runs, and otherwise by asking from time to time.

import { pause } from "../common/api.js";
import { isRunning, isWaiting, withFrame } from "../common/frames.js";
import { ask, canBeUsed, paced } from "./agent.js";
import { changed, model, save, stateOf } from "./model.js";

const MOST_STATUSES = 200;
const RETRY_SECONDS = 1;
const WAITING_SECONDS = 4; // Another client may answer or cancel a task that waits.
const ENDED_SECONDS = 15; // And one that has ended may be erased.
const SECONDS_PER_ITEM = 3;

/** It ends only if it is aborted, or if the item leaves the chat. */
export async function follow(item, signal) {
  for (let round = 0; ; round++) {
    while (document.hidden) await pause(RETRY_SECONDS, signal);
    const known = { taskId: item.taskId, version: item.task?.version, messageId: item.outgoing?.messageId };
    const take = ({ task: frame, hasMessage }) => {
      if (hasMessage) item.outgoing = null;
      if (frame) takeFrame(item, frame);
    };
    const failure = await ask("follow", { ...known, isRoutine: round > 0 || Boolean(item.task) }, take, { signal });
    item.problem = failure?.kind === "refused" ? failure.message : "";
    if (failure?.kind === "missing")
      Object.assign(item, { isGone: true, task: null, last: null, said: null, statuses: [] });
    changed();
    if (item.isGone && item.isHidden) {
      model.items = model.items.filter((each) => each !== item);
      return;
    }
    await pause(paced(secondsUntilNext(item, failure, round)), signal);
  }
}

/** Brings the item up to date. */
export function takeFrame(item, frame) {
  const isWorthSaving = item.task?.prompt !== frame.prompt || frame.isKept === false;
  if (item.task?.state !== frame.state) item.cancelProblem = "";
  item.task = withFrame(item.task, frame);
  Object.assign(item, { taskId: frame.id, isGone: false, isHidden: false, problem: "" });
  if (item.task.entries[0]?.kind === "caller") item.said = null;
  item.statuses = [...item.statuses, ...frame.statuses].slice(-MOST_STATUSES);
  if (item === model.items.at(-1) || !model.contextId) model.contextId = frame.contextId || model.contextId;
  if (isWorthSaving) save();
}

// If the contact is lost there is no hurry, since every job is started afresh when it is back.
function secondsUntilNext(item, failure, round) {
  const state = stateOf(item);
  if (failure?.kind === "unreachable" && canBeUsed()) return RETRY_SECONDS;
  if (isRunning(state) && !failure) return RETRY_SECONDS;
  if (isWaiting(state)) return Math.min(WAITING_SECONDS, RETRY_SECONDS + round / 2);
  return Math.max(ENDED_SECONDS, SECONDS_PER_ITEM * model.items.length);
}
