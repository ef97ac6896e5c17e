// Writing a message. What it will be sent as follows from the state of the chat's last task.

import { h } from "../common/dom.js";
import { isRunning, isWaiting } from "../common/frames.js";
import { button, firstClickOnly, idle, problemView, select, submitting } from "../common/widgets.js";
import { attach, attachmentsView, isUploading } from "./attachments.js";
import { cancel, deliver, replaceItems } from "./chat.js";
import { formView, submitOnEnter } from "./form.js";
import { pinToEnd } from "./log.js";
import { changed, model, newDraft, newId, newItem, shownItems, stateOf } from "./model.js";

const MOST_BUTTONS = 12;
const SUMMARY_CHARACTERS = 80;
let shownFor = null; // The purpose and the prompt that the composer was last drawn for.

export function composerView() {
  const { purpose, item } = (shownFor = addressee());
  const { draft } = model;
  const form = formFor(purpose, item);
  const isQuick = form?.kind === "choice" && form.choices.length <= MOST_BUTTONS;
  const canCancel = item?.taskId && (isRunning(stateOf(item)) || isWaiting(stateOf(item)));
  return h(
    "form#composer",
    { onsubmit: submitting(sendDraft), novalidate: true },
    problemView(model.composerProblem),
    purpose === "start" && skillsView(),
    form && h("div#fields", isQuick ? choicesView(form) : formView(form, formValues(), edited)),
    attachmentsView(),
    h("textarea#text", {
      rows: 2,
      "aria-label": "Message",
      placeholder: "Message the agent. Enter sends, Shift+Enter breaks the line.",
      value: draft.text,
      oninput,
      onkeydown: submitOnEnter,
    }),
    h(
      "div.row",
      button("Attach", () => document.getElementById("files").click(), { id: "attach" }),
      h("input#files", { type: "file", multiple: true, hidden: true, onchange: onFilesPicked }),
      button("New chat", () => replaceItems([]), { id: "fresh" }),
      h("span#doing", { role: "status" }, hintFor(purpose, item)),
      canCancel &&
        button("Cancel task", null, { id: "cancel", class: "danger", ...idle(item.isCanceling, () => onCancel(item)) }),
      h(
        "button.primary#send",
        idle(purpose === "busy" || isUploading()),
        purpose === "inbox" ? "Send to task" : "Send",
      ),
    ),
  );
}

// What a message is for now: to "start" a task, as an "answer", for a running task's "inbox", or nothing while "busy".
function addressee() {
  const item = shownItems().at(-1);
  const state = item ? stateOf(item) : "gone";
  const prompt = (item?.task ?? item?.last)?.prompt;
  const isConfirming = model.access !== "denied" && model.items.some((each) => each.isHidden && !each.problem);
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
    model.draft.skill = skill;
    edited();
  };
  return skills.length > 0 && select(options, model.draft.skill, pick, { id: "skill", "aria-label": "Skill" });
}

function hintFor(purpose, item) {
  if (isUploading()) return "Uploading";
  if (item?.outgoing?.isInDoubt) return "Send your message again, or take it back";
  return { answer: "Waiting for your answer", busy: "Waiting for the agent" }[purpose];
}

// It names the question that is on the page, and is empty if there is none.
function question() {
  const { purpose, item, prompt } = shownFor;
  return purpose === "answer" ? `${item.taskId} ${prompt}` : "";
}

// Each question and each skill has its own, so that what was typed for one never goes to another.
function formValues() {
  return (model.draft.forms[question() || model.draft.skill] ??= {});
}

function choicesView({ choices }) {
  const choose = (text) => {
    if (canSend()) send({ ...newDraft(), text }, null, []);
    document.getElementById("text").focus();
  };
  return h(
    "div.row",
    choices.map((choice) =>
      button(
        choice,
        firstClickOnly(() => choose(choice)),
        { class: "choice" },
      ),
    ),
  );
}

function canSend() {
  return shownFor.purpose !== "busy" && !isUploading();
}

function sendDraft() {
  const { draft } = model;
  const form = formFor(shownFor.purpose, shownFor.item);
  const typed = filledIn(form, formValues());
  const hasText = Boolean(draft.text.trim());
  const hasContent = hasText || draft.attachments.length > 0;
  // A question may also be answered by a plain message, but a skill always needs its arguments.
  const usesForm =
    Boolean(form) && (shownFor.purpose === "start" || typed.length > 0 || (!hasContent && form.kind !== "choice"));
  if (!canSend() || !(usesForm || hasContent)) return;
  if (hasText && (draft.writtenFor ?? question()) !== question()) {
    draft.writtenFor = null;
    model.composerProblem =
      "Not sent, since the task has moved on while you were writing. Send again if it still fits.";
    return changed();
  }
  // A skill may take its one text from the message, and the agent says so if that is not enough.
  if (usesForm && !hasText && !document.getElementById("composer").reportValidity()) return;
  send(draft, usesForm ? formValues() : null, typed);
  model.draft = { ...newDraft(), skill: draft.skill };
  if (document.activeElement.closest("#fields")) document.getElementById("text").focus();
}

// It goes where the page has shown it to go. If the task has moved on since that was drawn, the server refuses it.
function send(draft, form, typed) {
  const { purpose, item, prompt } = shownFor;
  const skill = form && purpose === "start" ? draft.skill : "";
  const lines = [draft.text, ...typed].filter((line) => line.trim());
  const blocks = [...lines.map((text) => ({ text })), ...draft.attachments.map(({ name }) => ({ url: "", name }))];
  const entry = { kind: "caller", label: skill, summary: lines.join(" ").slice(0, SUMMARY_CHARACTERS), blocks };
  const outgoing = { messageId: newId(), contextId: model.contextId, prompt, skill, form, draft, entry };
  model.composerProblem = "";
  deliver(purpose === "start" ? newItem() : item, outgoing);
  pinToEnd();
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

function oninput({ target }) {
  const { draft } = model;
  draft.text = target.value;
  draft.writtenFor = draft.text ? (draft.writtenFor ?? question()) : null;
  edited();
}

function onFilesPicked({ target }) {
  attach([...target.files]);
  target.value = "";
}

function onCancel(item) {
  document.getElementById("text").focus(); // The button is about to go.
  cancel(item);
}
