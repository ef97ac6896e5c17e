// The Timeline tab, for the chat's last task.

import { h } from "../common/dom.js";
import { badge, dateView, timeOf } from "../common/widgets.js";
import { shownItems } from "./model.js";

const MOST_STEPS = 200;
const NAMES = {
  caller: "Message",
  question: "Question",
  reply: "Reply",
  note: "Note",
  artifact: "Output",
  error: "Error",
};

export function timelineView() {
  const { task, said, statuses } = shownItems().findLast((item) => item.task) ?? {};
  if (!task) return h("p.faint", "Send a message, or pick a task.");
  const entries = [said ?? [], task.entries].flat();
  const left = entries.length - MOST_STEPS;
  return [
    h("h2", task.id ? "Task" : "A bare message"),
    h("code", task.id),
    task.contextId && h("p", h("small", "Context "), h("code", task.contextId)),
    h(
      "ol.steps#steps",
      left > 0 && h("li.faint", `${left.toLocaleString("en")} earlier`),
      entries.slice(-MOST_STEPS).map(stepView),
      h("li", badge(task.state), " ", h("small", dateView(task.updated)), task.note && h("p", task.note)),
    ),
    // A task keeps only its latest status.
    statuses.length > 0 && [
      h("h2", "Statuses that this page has seen"),
      h("ol.steps#statuses", statuses.map(statusView)),
    ],
  ];
}

function stepView({ kind, label, summary, blocks }) {
  const details = kind === "error" && blocks.filter((block) => block.json).map((block) => h("pre", block.json));
  return h("li", NAMES[kind], label && ` ${label}`, " ", h("small", summary), details);
}

function statusView({ state, time, note }) {
  return h("li", badge(state), h("small", ` ${timeOf(time)}`), note && h("p", note));
}
