// The chat's log.

import { entriesView } from "../common/blocks.js";
import { h } from "../common/dom.js";
import { isRunning, isWaiting } from "../common/frames.js";
import { badge, button, problemView } from "../common/widgets.js";
import { canBeUsed } from "./agent.js";
import { sendAgain, takeBack } from "./chat.js";
import { changed, isAtHand, model, shownItems, stateOf } from "./model.js";

const NEAR_THE_END = 40; // In pixels.
const DOUBT = "The agent may or may not have this message.";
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
  const { outgoing } = item;
  const unfold = () => {
    item.unfolded += 1;
    changed();
  };
  return h(
    "article.task",
    { key: item.key, "data-id": item.taskId },
    entriesView([item.said ?? [], item.task?.entries ?? [], outgoing?.entry ?? []].flat(), item.unfolded, unfold),
    h("footer.row", (item.taskId || item.task) && stateView(item), outgoing && outgoingView(item)),
    problemView(item.problem || item.cancelProblem),
  );
}

function outgoingView(item) {
  const { isInDoubt, mayHaveArrived, problem, draft } = item.outgoing;
  // Each of these buttons goes when it is pressed, and the focus must not go with it.
  const action = (label, act) => {
    const onclick = () => {
      document.getElementById("text").focus();
      act(item);
    };
    return button(label, onclick, { key: label });
  };
  if (isInDoubt) {
    const again = draft.attachments.every(isAtHand) && action("Send again", sendAgain);
    return [badge("wary", "unconfirmed"), h("small", DOUBT), again, action("Take back", takeBack)];
  }
  if (model.contact === "made") {
    return [
      badge("neutral", "sending"),
      h("small", problem || "Waiting for the agent."),
      action("Stop waiting", takeBack),
    ];
  }
  if (mayHaveArrived) return [badge("wary", "unconfirmed"), h("small", DOUBT), action("Stop waiting", takeBack)];
  return [badge("wary", "waiting"), h("small", "It goes out once there is contact."), action("Take back", takeBack)];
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
