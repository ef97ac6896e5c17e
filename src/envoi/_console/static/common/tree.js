// JSON as a tree that folds. It shows each number and the order of keys exactly as the text has them.

import { build, h } from "./dom.js";
import { button } from "./widgets.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const OPEN_DEPTH = 3;
const OPEN_ITEMS = 20;
const ITEMS_AT_ONCE = 200;
const LONGEST_VALUE = 100_000;

/** A finished element. With `isFolded`, nothing is open at first. */
export function treeOf(json, { isFolded = false } = {}) {
  // JSON.parse would round numbers, and move keys that look like numbers to the front. So it is given only strings,
  // with a first letter that says what each was.
  const marked = json.replace(TOKEN, (token) => (token[0] === '"' ? `"s${token.slice(1)}` : `"n${token}"`));
  return build(h("div.tree", nodeOf(JSON.parse(marked), null, isFolded ? OPEN_DEPTH : 0)));
}

function nodeOf(value, key, depth) {
  const label = key !== null && h("span.key", `${key}: `);
  if (value === null || typeof value !== "object") return build(h("div", label, h("span.value", textOf(value))));
  const isList = Array.isArray(value);
  const items = Object.entries(value).map(([name, item]) => [isList ? name : name.slice(1), item]);
  const node = build(h("details", h("summary", label, isList ? `[${items.length}]` : `{${items.length}}`)));
  const addFrom = (start) => {
    const end = start + ITEMS_AT_ONCE;
    node.append(...items.slice(start, end).map(([name, item]) => nodeOf(item, name, depth + 1)));
    if (end < items.length) node.append(build(button("Show more", ({ target }) => showMore(target, end))));
  };
  const showMore = (pressed, start) => {
    pressed.remove();
    addFrom(start);
    (node.querySelector(":scope > button") ?? node.firstChild).focus({ preventScroll: true });
  };
  node.ontoggle = () => node.children.length === 1 && addFrom(0);
  node.open = depth < OPEN_DEPTH && items.length <= OPEN_ITEMS;
  if (node.open) addFrom(0);
  return node;
}

function textOf(value) {
  if (typeof value !== "string") return String(value);
  const text = value[0] === "n" ? value.slice(1) : JSON.stringify(value.slice(1));
  return text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}… (${text.length} characters)` : text;
}
