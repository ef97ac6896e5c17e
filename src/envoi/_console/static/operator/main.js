// The operator's view: a store's tasks across callers. It is drawn from model.js after every change.

import { drawing, h, patch } from "../common/dom.js";
import {
  STATES,
  badge,
  button,
  checkbox,
  dateView,
  field,
  openByIdView,
  pagerView,
  problemView,
  select,
  stateInWords,
  submitting,
  themeButton,
} from "../common/widgets.js";
import { chartView } from "./chart.js";
import { model, openTask, search, start, turnTo } from "./model.js";
import { storyView } from "./story.js";

const PERIODS = [
  ["", "Any time"],
  ["3600", "The last hour"],
  ["86400", "The last day"],
  ["604800", "The last week"],
  ["2592000", "The last 30 days"],
];
const TEXT_FILTERS = {
  caller: "Caller",
  skill: "Skill",
  tenant: "Tenant",
  contextId: "Context id",
  reference: "Error reference",
};
const theme = themeButton();

function draw() {
  const trouble = Object.values(model.troubles).find(Boolean);
  patch(
    document.getElementById("page"),
    h(
      "header",
      h("span.mark", { "aria-hidden": "true" }, "E"),
      h("div.title", h("h1", "Tasks across callers"), h("p#description", statsInWords(model.stats))),
      theme,
    ),
    h(
      "p#trouble",
      { role: "alert", hidden: !trouble },
      trouble && `What is shown may be out of date. The page keeps trying. ${trouble}`,
    ),
    h(
      "main",
      h(
        "section#search",
        { "aria-label": "Tasks" },
        filtersView(),
        problemView(model.searchProblem),
        h("h2", "Outcomes over time"),
        model.outcomes && chartView(model.outcomes),
        h("h2", "Tasks"),
        openByIdView(open),
        listView(),
      ),
      h("aside#story", { tabindex: -1, "aria-label": "Story", onkeydown: backOnEscape }, storyView()),
    ),
  );
}

function statsInWords(stats) {
  if (!stats) return "";
  const counts = {
    tasks: stats.tasks,
    running: stats.running,
    queued: stats.queued,
    paused: stats.paused,
    replicas: stats.replicas,
    "failing webhooks": stats.webhooks_failing,
  };
  return Object.entries(counts)
    .map(([name, count]) => `${name}: ${count.toLocaleString("en")}`)
    .join(" · ");
}

function filtersView() {
  const { filters } = model;
  const set = (name) => (value) => {
    filters[name] = value;
    search();
  };
  const textView = ([name, label]) => {
    const oninput = (event) => (filters[name] = event.target.value);
    return field(label, h("input", { value: filters[name], autocomplete: "off", oninput, onchange: search }));
  };
  return h(
    "form#filters",
    { onsubmit: submitting(search) },
    field(
      "State",
      select([["", "Any state"], ...STATES.map((state) => [state, state])], filters.state, set("state"), {
        "aria-label": "State",
      }),
    ),
    field("Updated", select(PERIODS, filters.seconds, set("seconds"), { "aria-label": "Updated" })),
    Object.entries(TEXT_FILTERS).map(textView),
    h("div.row", checkbox("Failed webhook", filters.failedWebhook, set("failedWebhook")), h("button", "Search")),
  );
}

function listView() {
  const { page, cursors } = model;
  return (
    page && [
      h("div#task-list", page.rows.map(rowView), !page.rows.length && h("p.item.faint", "No task matches.")),
      pagerView(cursors, page.next, `Page ${cursors.length}`, turnTo),
    ]
  );
}

function rowView({ id, state, updated, caller, tenant, skill }) {
  const who = [caller || "(anonymous)", tenant, skill].filter(Boolean).join(" · ");
  const content = [
    badge(stateInWords(state)),
    h("span.preview", who),
    h("small", dateView(updated)),
    h("code.faint", id),
  ];
  return button(content, () => open(id), { key: id, class: "item", "aria-current": id === model.taskId && "true" });
}

function open(taskId) {
  openTask(taskId);
  document.getElementById("story").focus();
}

function backOnEscape({ key }) {
  if (key === "Escape")
    (document.querySelector("#task-list [aria-current]") ?? document.querySelector(".open input")).focus();
}

start(drawing(draw));
