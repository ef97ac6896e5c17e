// Small views and words that both pages use.

import { h } from "./dom.js";

export const STATES = [
  "submitted",
  "working",
  "input-required",
  "auth-required",
  "completed",
  "failed",
  "canceled",
  "rejected",
];

/** `tone` is a task's state, or "good", "wary", "bad" or "neutral". */
export const badge = (tone, label = tone) => h("span.badge", { class: tone }, label);
export const button = (label, onclick, properties) => h("button", { type: "button", onclick, ...properties }, label);
export const field = (label, control, ...notes) => h("label.field", h("span", label), control, notes);
export const problemView = (text) => text && h("p.problem", { role: "alert" }, text);

/** `options` are pairs of a value and its label. */
export function select(options, value, onPick, properties) {
  const onchange = (event) => onPick(event.target.value);
  return h(
    "select",
    { value, onchange, ...properties },
    options.map(([each, label]) => h("option", { value: each }, label)),
  );
}

export function checkbox(label, checked, onToggle) {
  return h(
    "label",
    h("input", { type: "checkbox", checked, onchange: (event) => onToggle(event.target.checked) }),
    ` ${label}`,
  );
}

export function submitting(handler) {
  return (event) => {
    event.preventDefault();
    handler(event);
  };
}

/** For a button whose second click of two would act on what the first has brought up. */
export function firstClickOnly(onclick) {
  return (event) => (event.detail > 1 ? event.preventDefault() : onclick?.(event));
}

/** A button that cannot be used for now. Unlike a disabled one, it keeps the focus. */
export function idle(isIdle, onclick) {
  return isIdle ? { "aria-disabled": "true", onclick: (event) => event.preventDefault() } : { onclick };
}

/** Buttons for the pages of a list. `cursors` has one for each page up to this one, and `next` that of the next. */
export function pagerView(cursors, next, summary, onTurn) {
  return h(
    "div.row.pager",
    button(
      "Newer",
      null,
      idle(cursors.length < 2, () => onTurn(cursors.slice(0, -1))),
    ),
    h("small", { role: "status" }, summary),
    button(
      "Older",
      null,
      idle(!next, () => onTurn([...cursors, next])),
    ),
  );
}

export function openByIdView(onOpen) {
  const onsubmit = submitting(
    ({ target }) => target.elements.task.value.trim() && onOpen(target.elements.task.value.trim()),
  );
  return h(
    "form.row.open",
    { onsubmit },
    h("input", { name: "task", "aria-label": "Task id", placeholder: "Task id", autocomplete: "off" }),
    h("button", "Open"),
  );
}

export function themeButton() {
  const root = document.documentElement;
  root.dataset.theme = localStorage.theme ?? "";
  return button(
    "Theme",
    () => {
      const isDark = root.dataset.theme
        ? root.dataset.theme === "dark"
        : matchMedia("(prefers-color-scheme: dark)").matches;
      localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
    },
    { id: "theme" },
  );
}

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const times = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

export const dateView = (stamp) => stamp && h("time", { datetime: stamp }, dates.format(new Date(stamp)));
export const timeOf = (stamp) => (stamp ? times.format(new Date(stamp)) : "");
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** A size is rounded up, and a limit down, so that a file which is too large never seems to fit. */
export function sizeOf(bytes, rounded = Math.ceil) {
  if (bytes < 1000) return counted(bytes, "byte");
  const [unit, name] = bytes < 1e6 ? [1e3, "KB"] : [1e6, "MB"];
  return `${(rounded((bytes * 10) / unit) / 10).toLocaleString("en")} ${name}`;
}

export function durationOf(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const [unit, name] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
  ].find(([each]) => seconds >= each * 2 || each === 1);
  return `${Number((seconds / unit).toFixed(1))} ${name}`;
}

/** From "TASK_STATE_INPUT_REQUIRED" to "input-required". */
export const stateInWords = (state) => state.replace("TASK_STATE_", "").replace("_", "-").toLowerCase();
