// Writing a message. What it will be sent as follows from the state of the chat's last task.

import { h } from "../shared/dom.js";
import { isRunning, isWaiting } from "../shared/frames.js";
import { button, idle, problemView, select, submitting } from "../shared/widgets.js";
import { attach, attachmentsView, isUploading } from "./attachments.js";
import { cancel, deliver, newChat } from "./chat.js";
import { formView } from "./form.js";
import { pinToEnd } from "./log.js";
import { changed, model, newDraft, newId, newItem, shownItems, stateOf } from "./model.js";

const MOST_BUTTONS = 12;
const PURPOSES = {
  start: { action: "Send", hint: "" },
  answer: { action: "Send", hint: "Waiting for your answer" },
  inbox: { action: "Send to task", hint: "" },
  busy: { action: "Send", hint: "Waiting for the agent" },
};
let shownFor = null; // The purpose and the prompt that the composer was last drawn for.

export function composerView() {
  const { purpose, item } = (shownFor = addressee());
  const { draft } = model;
  const form = formFor(purpose, item);
  const isQuick = form?.kind === "choice" && form.choices.length <= MOST_BUTTONS;
  const canCancel = item?.taskId && (isRunning(stateOf(item)) || isWaiting(stateOf(item)));
  return h(
    "form#composer",
    { onsubmit: submitting(() => send(model.draft)), novalidate: true },
    problemView(model.composerProblem),
    purpose === "start" && skillsView(),
    form && h("div#fields", isQuick ? choicesView(form) : formView(form, draft.form, edited)),
    attachmentsView(),
    h("textarea#text", {
      rows: 2,
      "aria-label": "Message",
      placeholder: "Message the agent. Enter sends, Shift+Enter breaks the line.",
      value: draft.text,
      oninput,
      onkeydown,
    }),
    h(
      "div.row",
      button("Attach", () => document.getElementById("files").click(), { id: "attach" }),
      h("input#files", { type: "file", multiple: true, hidden: true, onchange: onFilesPicked }),
      button("New chat", newChat, { id: "fresh" }),
      h("span#doing", { role: "status" }, isUploading() ? "Uploading" : PURPOSES[purpose].hint),
      canCancel &&
        button("Cancel task", null, { id: "cancel", class: "danger", ...idle(item.isCanceling, () => onCancel(item)) }),
      h("button.primary#send", idle(purpose === "busy" || isUploading()), PURPOSES[purpose].action),
    ),
  );
}

// What a message is for now: to "start" a task, as an "answer", for a running task's "inbox", or nothing while "busy".
function addressee() {
  const item = shownItems().at(-1);
  const state = item ? stateOf(item) : "gone";
  const prompt = (item?.task ?? item?.last)?.prompt;
  const isConfirming = model.access !== "denied" && model.items.some((each) => each.isUnconfirmed && !each.problem);
  if (isConfirming || item?.outgoing || (!state && !item.problem)) return { purpose: "busy", item };
  if (isWaiting(state)) return { purpose: "answer", item, prompt };
  if (isRunning(state)) return { purpose: model.agent?.hasInbox === false ? "busy" : "inbox", item, prompt };
  return { purpose: "start", item };
}

function formFor(purpose, item) {
  if (purpose === "answer") return item.task?.form;
  return purpose === "start"
    ? model.agent?.skills.find((skill) => skill.form && skill.id === model.draft.skill)?.form
    : null;
}

function skillsView() {
  const skills = model.agent?.skills.filter((skill) => skill.form) ?? [];
  const options = [["", "No skill: just a message"], ...skills.map((skill) => [skill.id, skill.name])];
  const pick = (skill) => {
    Object.assign(model.draft, { skill, form: {} });
    edited();
  };
  return skills.length > 0 && select(options, model.draft.skill, pick, { id: "skill", "aria-label": "Skill" });
}

function choicesView({ choices }) {
  const choose = (text) => {
    const typed = model.draft;
    send({ ...newDraft(), text });
    model.draft = typed;
    document.getElementById("text").focus();
  };
  return h(
    "div.row",
    choices.map((choice) => button(choice, () => choose(choice), { class: "choice" })),
  );
}

// It goes where the page has shown it to go. If the task has moved on since that was drawn, the server refuses it.
function send(draft) {
  const { purpose, item, prompt } = shownFor;
  if (purpose === "busy" || item?.outgoing || isUploading()) return;
  const form = formFor(purpose, item);
  const skill = form && purpose === "start" ? draft.skill : "";
  const typed = filledIn(form, draft.form);
  const hasForm =
    Boolean(skill) || typed.length > 0 || (Boolean(form) && !draft.text.trim() && !draft.attachments.length);
  if (!hasForm && !draft.text.trim() && !draft.attachments.length) return;
  // A skill may take its one text from the message, and the agent says so if that is not enough.
  if (hasForm && !draft.text.trim() && !document.getElementById("composer").reportValidity()) return;
  if (hasForm && form.kind === "choice" && !typed.length) return;
  const lines = [draft.text, ...typed].filter((line) => line.trim());
  const blocks = [...lines.map((text) => ({ text })), ...draft.attachments.map(({ name }) => ({ url: "", name }))];
  const entry = { kind: "caller", label: skill, summary: lines.join(" ").slice(0, 80), blocks };
  const outgoing = {
    messageId: newId(),
    contextId: model.contextId,
    prompt,
    draft: { ...draft, skill },
    hasForm,
    entry,
  };
  model.draft = { ...newDraft(), skill: draft.skill };
  model.composerProblem = "";
  deliver(purpose === "start" ? newItem() : item, outgoing);
  shownFor = addressee();
  pinToEnd();
  if (document.activeElement.closest("#fields")) document.getElementById("text").focus();
}

// A line for each field that has a text.
function filledIn(form, values) {
  if (form?.kind === "group") return form.fields.flatMap((each) => filledIn(each, values));
  if (!form || !values[form.key]) return [];
  return [form.name ? `${form.name}: ${values[form.key]}` : values[form.key]];
}

function edited() {
  model.composerProblem = "";
  changed();
}

function oninput(event) {
  model.draft.text = event.target.value;
  edited();
}

function onkeydown(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send(model.draft);
  event.target.value = model.draft.text; // At once, or the next key would bring the sent text back.
}

function onFilesPicked({ target }) {
  attach([...target.files]);
  target.value = "";
}

function onCancel(item) {
  document.getElementById("text").focus(); // The button is about to go.
  cancel(item);
}
