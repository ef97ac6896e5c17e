// The chat's log.

import { entriesView } from "../shared/blocks.js";
import { h } from "../shared/dom.js";
import { isRunning, isWaiting } from "../shared/frames.js";
import { badge, button, problemView } from "../shared/widgets.js";
import { canBeUsed } from "./agent.js";
import { sendAgain, takeBack } from "./chat.js";
import { changed, model, shownItems, stateOf } from "./model.js";

const NEAR_THE_END = 40; // In pixels.
let isPinned = true;
let lastTop = 0;

export function logView() {
  return h("div#log", { role: "log", tabindex: 0, "aria-label": "Conversation", onscroll }, shownItems().map(itemView));
}

/** Keeps the end of the log in view as it grows, until the user scrolls up. Call it after drawing. */
export function keepEndInView() {
  const log = document.getElementById("log");
  if (log.scrollTop < lastTop) onscroll({ target: log }); // The event itself may not have come yet.
  if (isPinned) log.scrollTop = log.scrollHeight;
  lastTop = log.scrollTop;
}

export function pinToEnd() {
  isPinned = true;
}

function onscroll({ target: log }) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_THE_END;
  if (isAtEnd || log.scrollTop < lastTop) isPinned = isAtEnd;
  lastTop = log.scrollTop;
}

function itemView(item) {
  const entries = [item.said ?? [], item.task?.entries ?? [], item.outgoing?.entry ?? []].flat();
  const unfold = () => {
    item.unfolded += 1;
    changed();
  };
  return h(
    "article.task",
    { key: item.key, "data-id": item.taskId },
    entriesView(entries, item.unfolded, unfold),
    h("footer.row", item.outgoing ? outgoingView(item) : stateView(item)),
    problemView(item.problem || item.cancelProblem),
  );
}

function outgoingView(item) {
  const { isInDoubt, problem, draft } = item.outgoing;
  const giveUp = button("Take back", () => takeBack(item), { key: "back" });
  if (isInDoubt) {
    const isWhole = draft.attachments.every((each) => each.url || each.file);
    const again = isWhole && button("Send again", () => sendAgain(item));
    return [badge("wary", "unconfirmed"), h("small", "The agent may or may not have this message."), again, giveUp];
  }
  if (model.contact !== "made")
    return [badge("wary", "waiting"), h("small", "It goes out once there is contact."), giveUp];
  return [
    badge("neutral", "sending"),
    h("small", problem ?? "Waiting for the agent."),
    button("Stop waiting", () => takeBack(item), { key: "back" }),
  ];
}

function stateView(item) {
  const state = stateOf(item);
  if (item.isGone)
    return [badge("neutral", "gone"), h("small", `The agent has no task ${item.taskId} for this caller.`)];
  if (!item.task) return [badge("neutral", "not loaded"), h("small", `Task ${item.taskId}`)];
  const isStale = !canBeUsed() && model.contact !== "connecting" && (isRunning(state) || isWaiting(state));
  if (isStale) return [badge("neutral", "unknown"), h("small", `It was ${state} when last seen.`)];
  return [badge(state), h("small", item.task.note)];
}
