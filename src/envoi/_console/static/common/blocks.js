// A task's entries, and the blocks that they are made of. See frames.py.

import { build, h, once } from "./dom.js";
import { treeOf } from "./tree.js";
import { button, sizeOf } from "./widgets.js";

const AT_ONCE = 400; // Of more entries or blocks than this, only the latest are drawn until the user asks.
const LONG = 8; // Of an entry with more blocks, the browser lays out only those in view.
const CLASSES = { caller: "said user", artifact: "artifact" };
const downloads = new FinalizationRegistry((address) => URL.revokeObjectURL(address));

/** `unfolded` counts how often the user has asked for more, and `onUnfold` is called when they do. */
export function entriesView(entries, unfolded, onUnfold) {
  const latest = (list, view) => {
    const start = Math.max(0, list.length - AT_ONCE * 2 ** unfolded);
    const shown = list.slice(start).map((each, place) => view(each, start + place));
    return [start > 0 && button(`Show earlier (${start.toLocaleString("en")})`, onUnfold, { key: "earlier" }), shown];
  };
  return latest(entries, (entry, key) =>
    h(
      "div",
      { key, class: `${CLASSES[entry.kind] ?? `said ${entry.kind}`}${entry.blocks.length > LONG ? " long" : ""}` },
      entry.label && h("small", entry.label),
      latest(entry.blocks, blockOf),
    ),
  );
}

const blockOf = once((block) => {
  if ("html" in block) return markdownOf(block.html);
  if ("json" in block) return treeOf(block.json);
  if ("text" in block) return build(h("div.text.plain", block.text));
  if ("thought" in block) return build(h("div.thought.plain", block.thought));
  return build("raw" in block ? inlineFileView(block) : linkedFileView(block));
});

// The console's server has made this HTML from Markdown with HTML turned off, so all of the agent's own is escaped.
function markdownOf(html) {
  const element = build(h("div.text.markdown"));
  element.innerHTML = html;
  return element;
}

// It is never fetched unasked: that would tell its host who is looking.
function linkedFileView({ url, name }) {
  if (!/^https?:\/\//i.test(url)) return h("div.file", name || "file", url && `: ${url}`);
  const link = h("a", { href: url, title: url, target: "_blank", rel: "noreferrer" }, name || url);
  return h("div.file", link, name && h("small", ` ${url.split("/")[2]}`));
}

function inlineFileView(block) {
  const { raw, name, saveAs, mediaType } = block;
  const binary = atob(raw);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  // With its own type, a file that is opened in a tab could run as a page of the console's origin.
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  downloads.register(block, href);
  return h(
    "div.file",
    /^image\/[\w.+-]+$/.test(mediaType) && h("img", { src: `data:${mediaType};base64,${raw}`, alt: name || saveAs }),
    h("a", { href, download: saveAs }, name || saveAs),
    h("small", ` ${sizeOf(bytes.length)}`),
  );
}
