// A task's story in the operator's view, and what an operator can do about it.

import { entriesView } from "../common/blocks.js";
import { h } from "../common/dom.js";
import { isRunning, isWaiting } from "../common/frames.js";
import {
  badge,
  button,
  dateView,
  durationOf,
  field,
  firstClickOnly,
  idle,
  problemView,
  stateInWords,
  submitting,
  timeOf,
} from "../common/widgets.js";
import { act, changed, model } from "./model.js";

const MOMENTS_AT_ONCE = 400;
const CAUSES = { message: "", wake: ", woken without a message", crash: ", after a crash", stop: ", after a stop" };
const WAITS = {
  answer: "an answer",
  authorization: "authorization",
  signal: "the signal",
  sleep: "the end of a sleep",
  child: "the child",
  slot: "room on a replica",
  line: "the earlier task",
};

export function storyView() {
  const { story, task, storyProblem, taskId } = model;
  if (!story) return problemView(storyProblem) || h("p.faint", taskId ? "Loading…" : "Pick a task to see its story.");
  const state = stateInWords(story.state);
  return [
    h("div.row.heading", badge(state), h("code", story.id)),
    h(
      "dl",
      factsOf(story)
        .filter(([, value]) => value)
        .map(([name, value]) => [h("dt", name), h("dd", value)]),
    ),
    actionsView(story, state),
    problemView(model.actionProblem),
    h("p.faint", { role: "status" }, model.notice),
    h("h2", "Timeline"),
    momentsView(story.timeline),
    h("h2", "As its caller sees it"),
    h("article.task", entriesView(task.entries, model.unfolded, unfold)),
  ];
}

const taskLink = (id) => id && h("a", { href: `#${encodeURIComponent(id)}` }, id);

function factsOf(story) {
  return [
    ["Caller", story.caller || "(anonymous)"],
    ["Agent", story.namespace],
    ["Tenant", story.tenant],
    ["Skill", story.skill],
    ["Context", story.context_id],
    ["Created", dateView(story.created)],
    ["Updated", dateView(story.updated)],
    ["Retry of", taskLink(story.retry_of)],
    ["Retried as", taskLink(story.retried_as)],
    ...story.waits.map(({ kind, name, until }) => [
      "Waits for",
      [WAITS[kind], name && ` (${name})`, until && [" until ", dateView(until)]],
    ]),
    ...story.children.map(({ agent, task_id, state }) => [
      "Child",
      [taskLink(task_id), ` of ${agent} `, state && badge(stateInWords(state))],
    ]),
    ...story.webhooks.map(({ id, host, state, last_error }) => [
      "Webhook",
      `${host || id}: ${state.replace("_", " ")}. ${last_error}`,
    ]),
  ];
}

function actionsView(story, state) {
  // The buttons come and go with the task's state, and the focus must not go with them.
  const action = (label, onclick, properties) =>
    button(label, null, {
      ...properties,
      ...idle(model.isActing, () => {
        document.getElementById("story").focus({ preventScroll: true });
        onclick();
      }),
    });
  if (state === "failed" || state === "canceled") {
    return (
      !story.retried_as &&
      h(
        "div.row.actions",
        action("Retry", () => act("retry", {}, ""), { key: "retry", class: "primary" }),
      )
    );
  }
  if (!isRunning(state) && !isWaiting(state)) return null;
  const confirm = (isConfirming) => () => {
    model.isConfirming = isConfirming;
    changed();
  };
  return [
    signalView(story),
    h(
      "div.row.actions",
      button(model.isConfirming ? "Keep it" : "Cancel task", confirm(!model.isConfirming), {
        key: "ask",
        class: model.isConfirming ? "" : "danger",
      }),
      model.isConfirming &&
        action("Yes, cancel it", () => act("cancel", {}, "Canceled."), { key: "cancel", class: "danger" }),
    ),
  ];
}

function signalView({ waits }) {
  const { signal } = model;
  const name = signal.name ?? waits.find((wait) => wait.kind === "signal")?.name ?? "";
  const input = (key, value, properties) =>
    h("input", { value, autocomplete: "off", oninput: ({ target }) => (signal[key] = target.value), ...properties });
  const send = () => {
    const sent = signal.name ?? name;
    if (!model.isActing) act("signal", { name: sent, value: signal.value }, `The signal ${sent} is sent.`);
  };
  return h(
    "form.row.signal",
    { onsubmit: submitting(send) },
    field("Signal", input("name", name, { required: true })),
    field("Value, as JSON", input("value", signal.value, { placeholder: "null" })),
    h("button", idle(model.isActing, firstClickOnly()), "Send signal"),
  );
}

function momentsView(moments) {
  const start = Math.max(0, moments.length - MOMENTS_AT_ONCE * 2 ** model.unfolded);
  const longest = moments.reduce((most, moment) => Math.max(most, moment.seconds ?? 0), 0);
  return [
    start > 0 && button(`Show earlier (${start.toLocaleString("en")})`, unfold),
    h(
      "ol.steps#timeline",
      moments.slice(start).map((moment, at) => momentView(moment, start + at, longest)),
    ),
  ];
}

function momentView({ time, kind, name, value, seconds, tries, error, traceback }, key, longest) {
  const isTurn = kind === "turn";
  return h(
    "li",
    { key, class: error ? "failed" : "" },
    h(
      "div.row",
      kind === "status" ? badge(name) : h("strong", isTurn ? `turn ${value.turn}` : `${kind} ${name}`),
      isTurn && h("span", `attempt ${value.attempt}${CAUSES[value.cause]}`),
      tries > 1 && h("span", `${tries} tries`),
      h("small", timeOf(time)),
    ),
    seconds !== null &&
      h(
        "div.row.duration",
        h("progress", { value: seconds / (longest || 1), "aria-hidden": "true" }),
        h("small", durationOf(seconds)),
      ),
    !isTurn && value && h("div.plain.value", value),
    error && h("p.problem", error),
    traceback && h("pre.traceback", { tabindex: 0 }, traceback),
  );
}

function unfold() {
  model.unfolded += 1;
  changed();
}
