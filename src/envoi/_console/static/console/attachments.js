// The files of the message that is being written. Those that fit go in the message, and the others are uploaded.

import { failureOf, upload } from "../common/api.js";
import { h } from "../common/dom.js";
import { button, sizeOf } from "../common/widgets.js";
import { changed, model, newId } from "./model.js";
import { takeExchanges } from "./wire.js";

export function attach(files) {
  const refusals = files.map(add).filter(Boolean);
  model.composerProblem = refusals.join(" ");
  changed();
}

export const isUploading = () => model.draft.attachments.some((each) => each.isUploaded && !each.url);

export function attachmentsView() {
  return h(
    "div#attached",
    model.draft.attachments.map((attachment) => {
      const { key, name, size, isUploaded, url, share } = attachment;
      return h(
        "span.chip",
        { key },
        h("span", name),
        h("small", sizeOf(size)),
        isUploaded && !url && h("progress", { value: share, "aria-label": `Upload of ${name}` }),
        button("×", () => remove(attachment), { "aria-label": `Remove ${name}` }),
      );
    }),
  );
}

// It gives the reason if the file is refused. No byte of it has been read by then.
function add(file) {
  if (!model.agent) return `${file.name} is not attached, since the agent's limits are not known yet.`;
  const { inlineLimit, uploadLimit } = model.agent;
  const inline = model.draft.attachments.filter((each) => !each.isUploaded).reduce((sum, each) => sum + each.size, 0);
  const isUploaded = inline + file.size > inlineLimit;
  if (isUploaded && (uploadLimit === null || file.size > uploadLimit)) {
    const limit = sizeOf(uploadLimit ?? inlineLimit, Math.floor);
    const scope = uploadLimit === null ? " for all of a message's files. This agent takes no uploads" : "";
    return `${file.name} has ${sizeOf(file.size)}, and the limit is ${limit}${scope}.`;
  }
  const attachment = {
    key: newId(),
    name: file.name,
    size: file.size,
    mediaType: file.type,
    file,
    isUploaded,
    share: 0,
  };
  model.draft.attachments.push(attachment);
  if (isUploaded) send(attachment);
  return "";
}

function remove(attachment) {
  model.draft.attachments = model.draft.attachments.filter((each) => each !== attachment);
  document.getElementById("text").focus();
  changed();
}

async function send(attachment) {
  const { name, size, mediaType, file } = attachment;
  const controller = new AbortController();
  const onProgress = (share) => {
    attachment.share = share;
    if (!model.draft.attachments.includes(attachment)) controller.abort();
    changed();
  };
  const take = (line) => {
    if (line.wire && model.draft.attachments.includes(attachment)) takeExchanges(line.wire);
    attachment.url ??= line.url;
  };
  const parameters = { ...model.credentials, file: { name, size, mediaType } };
  const uploading = upload("upload", parameters, take, { file, signal: controller.signal, onProgress });
  const failure = await failureOf(uploading);
  if (failure && model.draft.attachments.includes(attachment)) {
    model.draft.attachments = model.draft.attachments.filter((each) => each !== attachment);
    model.composerProblem = `${name} was not uploaded. ${failure.message}`;
  }
  changed();
}
