// The fields of a form, as forms.py describes them. Their texts are kept in `values`, by key.

import { h } from "../common/dom.js";
import { field, select } from "../common/widgets.js";

const HINTS = { lines: "One to a line.", json: "As JSON.", files: "Attach it to the message." };

export function formView(described, values, onChange) {
  const { key, name, kind, isRequired, description, hint, fields } = described;
  if (kind === "group") {
    const inner = fields.map((each) => formView(each, values, onChange));
    return name ? h("fieldset", { key }, h("legend", name), inner) : inner;
  }
  const label = name || "Answer";
  const note = [description, kind === "json" && `It takes ${hint || "anything"}.`, HINTS[kind]]
    .filter(Boolean)
    .join(" ");
  if (kind === "files") return h("p.field", { key }, h("span", label), h("small", note));
  const set = (text) => {
    values[key] = text;
    onChange();
  };
  const control = controlOf(described, values[key] ?? "", set, {
    "aria-label": label,
    "aria-description": note || null,
  });
  return { ...field([label, !isRequired && h("small", " optional")], control, note && h("small", note)), key };
}

function controlOf({ kind, isRequired, hint, default: usual, choices }, value, set, labels) {
  const common = { ...labels, required: isRequired && kind !== "lines" };
  if (kind === "choice")
    return select([["", usual && `Default (${usual})`], ...choices.map((each) => [each, each])], value, set, common);
  const typed = {
    ...common,
    value,
    placeholder: usual === "[]" ? "" : usual,
    autocomplete: "off",
    oninput: (event) => set(event.target.value),
  };
  if (kind === "lines" || kind === "json") return h("textarea.tall", { ...typed, rows: 2, spellcheck: "false" });
  if (hint === "text") return h("textarea", { ...typed, rows: 1, onkeydown: submitOnEnter });
  // An input of the type "number" would round what has many digits.
  return h("input", { ...typed, type: kind === "date" ? "date" : "text", placeholder: usual || hint });
}

/** For a textarea, in which Shift+Enter still breaks the line. */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}
