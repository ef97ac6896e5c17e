// All that the console knows. Other modules change it and then call `changed`, and the page is drawn from it alone.
//
// A chat is a list of items. An item is a task, a reply that the agent does not keep, or a message that is yet to
// become one of those. Of a task only the id is saved for a reload, since the agent has the truth about it.

const NO_CREDENTIALS = { bearer: "", apiKey: "" };
const saved = JSON.parse(sessionStorage.getItem(`envoi-chat ${location.pathname}`)) ?? {};
const savedFiles = saved.draft?.attachments ?? [];
let onChange = () => {};

export const model = {
  contact: "connecting", // Or "made", or "lost".
  contactProblem: "",
  access: "unknown", // Or "granted", or "denied".
  accessProblem: "",
  credentials: saved.credentials ?? NO_CREDENTIALS,
  agent: null, // What overview.py tells.
  addressDefects: [],
  contextId: saved.contextId ?? "",
  items: (saved.items ?? []).map(newItem),
  draft: { ...newDraft(), ...saved.draft, attachments: savedFiles.filter(isAtHand) },
  composerProblem: savedFiles.every(isAtHand) ? "" : "The reload has dropped what was attached. Attach it again.",
  list: newList(),
  exchanges: [],
  tab: "card",
  credentialsForm: null, // What is typed, while that is open.
};

export function newItem(fields) {
  return {
    key: newId(),
    taskId: "",
    task: null, // See frames.js. It is null until the agent has shown the task.
    last: null, // The task's state and prompt as last seen, which stand in until then.
    said: null, // The first message, for an agent whose answer does not repeat it.
    outgoing: null, // A message that the agent has not been seen to take.
    statuses: [],
    problem: "",
    cancelProblem: "",
    unfolded: 0, // See blocks.js.
    isGone: false,
    isCanceling: false,
    isHidden: false, // It is from before the credentials changed, so it may be another caller's.
    ...fields,
  };
}

/** `forms` has what was typed into each form, and `writtenFor` says what was being asked when the typing began. */
export function newDraft() {
  return { text: "", skill: "", forms: {}, attachments: [], writtenFor: null };
}

export function newList(fields) {
  return { state: "", isOwn: false, pageTokens: [""], page: null, problem: "", ...fields };
}

/** crypto.randomUUID exists only on a secure page. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export const shownItems = () => model.items.filter((item) => !item.isHidden);
export const stateOf = (item) => (item.isGone ? "gone" : ((item.task ?? item.last)?.state ?? ""));
export const hasCredentials = () => Boolean(model.credentials.bearer || model.credentials.apiKey);

/** A reload loses the files that were not uploaded. */
export function isAtHand(attachment) {
  return Boolean(attachment.url || attachment.file);
}

/** An attachment without its bytes. */
export function describedFile({ key, name, size, mediaType, url, isUploaded }) {
  return { key, name, size, mediaType, url, isUploaded };
}

export function watch(listener) {
  onChange = listener;
}

export function changed() {
  onChange();
}

/** Keeps the chat for a reload of this tab. */
export function save() {
  const { credentials, contextId } = model;
  const draft = savedDraft(model.draft);
  // A tab may store about 5 MB. If the chat is more, the replies that only this page has give way, the oldest first.
  const items = model.items.map(savedItem);
  while (true) {
    try {
      return sessionStorage.setItem(
        `envoi-chat ${location.pathname}`,
        JSON.stringify({ credentials, contextId, items, draft }),
      );
    } catch {
      const at = items.findIndex((item) => item.task || item.said);
      if (at >= 0) items.splice(at, 1, ...(items[at].last ? [{ ...items[at], said: null }] : []));
      else if (draft.text) draft.text = "";
      else return;
    }
  }
}

function savedItem({ taskId, task, last, said, outgoing, isHidden }) {
  const isOnlyHere = task?.isKept === false;
  return {
    taskId,
    task: isOnlyHere ? task : null,
    last: task && !isOnlyHere ? { state: task.state, prompt: task.prompt } : last,
    said,
    outgoing: outgoing && { ...outgoing, draft: savedDraft(outgoing.draft) },
    isHidden,
  };
}

function savedDraft(draft) {
  return { ...draft, attachments: draft.attachments.map(describedFile) };
}
