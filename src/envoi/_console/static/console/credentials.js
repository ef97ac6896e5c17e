// The user's credentials, and what the page may keep when they change.

import { drawNow, h } from "../common/dom.js";
import { badge, button, field, submitting } from "../common/widgets.js";
import { checkNow } from "./agent.js";
import { replaceItems } from "./chat.js";
import { changed, hasCredentials, model, newItem, newList, save } from "./model.js";

export function credentialsView() {
  const form = model.credentialsForm;
  const [tone, words] = accessInWords();
  return h(
    "div#credentials",
    h("span#access", { role: "status" }, words && badge(tone, words)),
    button("Credentials", form ? close : open, { id: "open-credentials", "aria-expanded": String(Boolean(form)) }),
    form &&
      h(
        "form.popover",
        { onsubmit: submitting(use) },
        secretField("Bearer token", "bearer"),
        secretField("API key", "apiKey"),
        model.agent?.schemes.length > 0 && h("p.faint", `The card names: ${model.agent.schemes.join(", ")}.`),
        h("p.faint", "They are kept for this tab only."),
        h("button.primary", "Use them"),
      ),
  );
}

/** For any key that is pressed on the page. */
export function closeOnEscape({ key }) {
  if (key !== "Escape" || !model.credentialsForm) return;
  close();
  drawNow();
}

function secretField(label, name) {
  const form = model.credentialsForm;
  const oninput = (event) => (form[name] = event.target.value);
  return field(label, h("input", { id: name, type: "password", autocomplete: "off", value: form[name], oninput }));
}

function accessInWords() {
  if (model.access === "unknown") return [];
  if (model.access === "granted") return hasCredentials() ? ["good", "in use"] : ["neutral", "none needed"];
  return hasCredentials() ? ["bad", "refused"] : ["wary", "needed"];
}

function open() {
  model.credentialsForm = { ...model.credentials };
  changed();
  drawNow();
  document.getElementById("bearer").focus();
}

function close() {
  model.credentialsForm = null;
  document.getElementById("open-credentials").focus();
  changed();
}

// They may be another caller's, or only a renewed token. So each task is hidden until the agent shows it to them too,
// and all else that the agent has said is forgotten.
function use() {
  const credentials = { bearer: model.credentialsForm.bearer.trim(), apiKey: model.credentialsForm.apiKey.trim() };
  const areOthers = JSON.stringify(credentials) !== JSON.stringify(model.credentials);
  close();
  if (areOthers) {
    const tasks = model.items.filter((item) => item.taskId && item.task?.isKept !== false);
    replaceItems(tasks.map(({ taskId }) => newItem({ taskId, isHidden: true })));
    Object.assign(model, { credentials, access: "unknown", accessProblem: "", exchanges: [], list: newList() });
    // An upload belongs to the caller who has made it.
    const files = model.draft.attachments.filter((each) => each.isUploaded);
    if (files.length) model.composerProblem = `Attach again: ${files.map((each) => each.name).join(", ")}.`;
    model.draft.attachments = model.draft.attachments.filter((each) => !each.isUploaded);
    save();
  }
  checkNow();
}
