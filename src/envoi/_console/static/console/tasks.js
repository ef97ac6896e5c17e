// The Tasks tab: the caller's tasks, a page at a time. It is fetched again and again while it is open.

import { Job, pause } from "../common/api.js";
import { h } from "../common/dom.js";
import {
  STATES,
  badge,
  button,
  checkbox,
  counted,
  dateView,
  openByIdView,
  pagerView,
  select,
} from "../common/widgets.js";
import { ask, canBeUsed, paced } from "./agent.js";
import { openTask } from "./chat.js";
import { pinToEnd } from "./log.js";
import { changed, model, newList, shownItems } from "./model.js";

const REFRESH_SECONDS = 3;
const STATE_OPTIONS = [["", "Any state"], ...STATES.map((state) => [state, state])];
const listing = new Job();

/** Call it when the tab, the filters or the credentials have changed. */
export function refreshList() {
  listing.start(async (signal) => {
    for (let isRoutine = false; model.tab === "tasks"; isRoutine = true) {
      const failure = await fetchPage(model.list, isRoutine, signal);
      if (failure && failure.kind !== "unreachable") return; // Asking again would change nothing.
      await pause(paced(REFRESH_SECONDS), signal);
    }
  });
  changed();
}

export function tasksView() {
  const { state, isOwn, page, pageTokens, problem } = model.list;
  return [
    openByIdView(open),
    h(
      "div.row#filters",
      select(STATE_OPTIONS, state, (picked) => show({ state: picked, isOwn }), { "aria-label": "State" }),
      checkbox("This chat", isOwn, (checked) => show({ state, isOwn: checked })),
    ),
    problem && h("p.item.faint", problem),
    h(
      "div#task-list",
      { class: canBeUsed() ? "" : "stale" },
      page?.rows.map(rowView),
      page?.rows.length === 0 && h("p.item.faint", "No tasks."),
    ),
    page &&
      pagerView(pageTokens, page.next, summaryOf(page, pageTokens), (tokens) =>
        show({ state, isOwn, pageTokens: tokens, page: { ...page, next: "" } }),
      ),
  ];
}

async function fetchPage(list, isRoutine, signal) {
  const state = list.state ? `TASK_STATE_${list.state.toUpperCase().replace("-", "_")}` : undefined;
  const contextId = list.isOwn ? model.contextId || "none yet" : "";
  const take = (line) => line.rows && (list.page = line);
  const failure = await ask("list", { state, contextId, pageToken: list.pageTokens.at(-1), isRoutine }, take, {
    signal,
  });
  list.problem = failure
    ? `The agent does not list its tasks${failure.kind === "refused" ? "" : " now"}. ${failure.message}`
    : "";
  if (failure && failure.kind !== "unreachable") list.page = null;
  changed();
  return failure;
}

function show(fields) {
  model.list = newList(fields);
  refreshList();
}

function open(taskId) {
  openTask(taskId);
  pinToEnd();
}

function summaryOf({ total }, pageTokens) {
  return `Page ${pageTokens.length}${total ? ` · ${counted(total, "task")}` : ""}`;
}

function rowView(row) {
  // The chat may have heard of a change since the list was fetched.
  const known = shownItems().find((item) => item.taskId === row.id)?.task;
  const { state, updated } = known && !(new Date(known.updated) < new Date(row.updated)) ? known : row;
  const content = [
    h("span", badge(state), " ", h("small", dateView(updated))),
    h("span.preview", row.preview),
    h("small", row.id),
  ];
  return button(content, () => open(row.id), { key: row.id, class: "item", "aria-current": known && "true" });
}
