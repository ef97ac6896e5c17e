// From protocol objects to elements. An agent's words only ever become text nodes.

export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

export function button(label, className, onClick) {
  return Object.assign(el("button", className, label), { type: "button", onclick: onClick });
}

export const stateOf = (status) => (status.state ?? "UNKNOWN").replace("TASK_STATE_", "").replace("_", "-").toLowerCase();
export const badge = (word, label = word) => el("span", `badge ${word}`, label);
export const textOf = (holder) => (holder?.parts ?? []).map((part) => part.text ?? "").join("");
export const timeOf = (stamp) => (stamp ? new Date(stamp).toLocaleTimeString() : "");
const sizeOf = (bytes) => (bytes < 1000 ? `${bytes} bytes` : `${(bytes / 1000).toFixed(1)} KB`);

// One block for each 8,000 characters or so, so that a new chunk does not lay out all the text again.
export function appendText(box, text) {
  let block = box.lastElementChild;
  if (!block?.classList.contains("text")) box.append((block = el("div", "text", "")));
  const cut = block.firstChild.length > 8000 ? text.indexOf("\n") + 1 : 0;
  block.firstChild.appendData(cut ? text.slice(0, cut) : text);
  if (cut) box.append(el("div", "text", text.slice(cut)));
}

export function appendParts(box, parts = []) {
  for (const part of parts) {
    if ("text" in part) appendText(box, part.text);
    else box.append("data" in part ? el("div", "tree", tree(part.data, null, 0)) : file(part));
  }
  return box;
}

function tree(value, key, depth) {
  const label = key == null ? null : el("span", "key", `${key}: `);
  if (value === null || typeof value !== "object" || JSON.isRawJSON?.(value)) {
    return el("div", "", label, el("span", "value", JSON.stringify(value)));
  }
  const entries = Object.entries(value);
  const node = el("details", "", el("summary", "", label, Array.isArray(value) ? `[${entries.length}]` : `{${entries.length}}`));
  const fill = () => {
    if (node.children.length === 1) for (const [name, item] of entries) node.append(tree(item, name, depth + 1));
  };
  node.ontoggle = fill;
  if ((node.open = depth < 3 && entries.length <= 20)) fill();
  return node;
}

function file({ raw, url, filename, mediaType = "" }) {
  const name = filename || "file";
  if (url != null) {
    // It is never fetched unasked: that would tell its host who is looking.
    const link = /^https?:\/\//i.test(url) ? Object.assign(el("a", "", url), { href: url, target: "_blank", rel: "noreferrer" }) : url;
    return el("div", "file", `${name}: `, link);
  }
  const bytes = Uint8Array.from(atob(raw), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  const isImage = /^image\/[\w.+-]+$/.test(mediaType);
  const image = isImage && Object.assign(el("img"), { src: `data:${mediaType};base64,${raw}`, alt: name });
  return el("div", "file", image, Object.assign(el("a", "", name), { href, download: name }), el("small", "", ` ${sizeOf(bytes.length)}`));
}

export function cardView(card, defects) {
  const chips = (words = []) => el("div", "row", ...words.map((word) => badge("", word)));
  const offered = Object.entries(card.capabilities ?? {}).filter(([, on]) => on === true);
  const security = Object.keys(card.securitySchemes ?? {});
  return [
    el("h2", "", "Skills"),
    ...card.skills.map((skill) => el("div", "item", el("h3", "", skill.name), el("p", "", skill.description), chips(skill.tags))),
    el("h2", "", "Defects"),
    ...defects.map(({ is_error, section, problem, fix }) =>
      el("div", "item", el("p", "", badge(is_error ? "error" : "warning"), ` ${problem}`), el("small", "", `§${section} · ${fix}`))),
    defects.length ? "" : el("p", "faint", "None in the card. To probe behaviour too, run envoi check."),
    el("h2", "", "Interfaces"),
    ...card.supportedInterfaces.map((each) => el("p", "", `${each.protocolBinding} ${each.protocolVersion} `, el("code", "faint", each.url))),
    el("h2", "", `Version ${card.version}`),
    chips([...offered.map(([name]) => name), ...security.map((name) => `needs ${name}`)]),
    el("h2", "", "The whole card"),
    el("div", "tree", tree(card, null, 3)),
  ];
}

export function wireView({ method, url, headers = {}, body, isCut, status, answer, size }) {
  const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}`);
  const words = ["curl -gN -X", method, quote(url), ...lines.map((line) => `-H ${quote(line)}`), body ? `--data-raw ${quote(body)}` : ""];
  const copy = button("Copy as curl", "", async () => {
    const command = words.join(" ").trim();
    // There is no clipboard on a page that is not secure.
    await (navigator.clipboard?.writeText(command) ?? prompt("Copy this", command));
    copy.textContent = "Copied";
  });
  const operation = body?.match(/"method":"([^"]+)"/)?.[1] ?? `${method} ${url}`;
  return el("details", "item",
    el("summary", "", status && badge(status < 400 ? "completed" : "error", status), ` ${operation} `, size != null && el("small", "", sizeOf(size))),
    el("pre", "", [`${method} ${url}`, ...lines, "", body].join("\n").trim()),
    answer && el("pre", "", answer + (size > 32768 ? "\n…" : "")),
    isCut ? el("small", "", "The request is too long to show whole or to copy.") : status && copy);
}

// A task in the chat, with its timeline. It takes snapshots and updates in any mix.
export class TaskView {
  #messages = new Set();
  #artifacts = new Map();
  #footer = el("footer", "row");
  #lastStep = "";
  element = el("article", "task", this.#footer);
  steps = el("ol", "steps");
  state = "submitted";

  take({ task, message, statusUpdate, artifactUpdate }) {
    if (message) {
      this.#say(message);
      this.state = "completed";
    }
    if (task) {
      for (const each of task.history ?? []) this.#say(each);
      for (const artifact of task.artifacts ?? []) this.#draw({ artifact });
    }
    if (artifactUpdate) this.#draw(artifactUpdate);
    if (task ?? statusUpdate) this.#setStatus((task ?? statusUpdate).status);
  }

  get isRunning() {
    return ["submitted", "working"].includes(this.state);
  }

  get isWaiting() {
    return this.state.endsWith("-required");
  }

  #say(message) {
    const key = message.messageId ?? message.role + textOf(message);
    if (this.#messages.has(key)) return;
    this.#messages.add(key);
    const isUser = message.role === "ROLE_USER";
    this.element.append(appendParts(el("div", isUser ? "said user" : "said"), message.parts));
    if (isUser) this.steps.append(el("li", "", "Message ", el("small", "", textOf(message).slice(0, 80))));
  }

  #draw({ artifact, append }) {
    let known = this.#artifacts.get(artifact.artifactId);
    if (!known) {
      known = { box: el("div", "artifact"), count: el("small", "", ""), chunks: 0 };
      this.#artifacts.set(artifact.artifactId, known);
      this.element.append(known.box);
      this.steps.append(el("li", "", `Artifact ${artifact.name ?? artifact.artifactId} `, known.count));
    }
    if (!append) known.box.replaceChildren(...(artifact.name ? [el("small", "", artifact.name)] : []));
    else if (textOf(artifact)) known.count.firstChild.data = `${++known.chunks} more chunks`;
    appendParts(known.box, artifact.parts);
  }

  #setStatus(status) {
    this.state = stateOf(status);
    const note = textOf(status.message);
    if (status.message && !this.isRunning) this.#say(status.message);
    this.#footer.replaceChildren(badge(this.state), el("small", "", this.isRunning ? note : ""));
    const step = this.state + note + status.timestamp;
    if (step !== this.#lastStep) {
      this.steps.append(el("li", "", badge(this.state), el("small", "", ` ${timeOf(status.timestamp)}`), note && el("p", "", note)));
    }
    this.#lastStep = step;
  }
}
