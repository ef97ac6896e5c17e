// Drawing. A view is a function from the model to a description of elements, and `patch` makes the page match that.
// Elements that are still wanted are kept, and with them the focus, the selection and the scroll position.
//
// What arrives from the server is drawn before the next paint. What a user does is drawn as soon as its handler has
// run, since the next key or click may come before that paint, and must not meet the page as it was.
//
// Text only ever becomes a text node. The one exception is in blocks.js, for the HTML that Markdown was turned into.

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "title", "text"]);
const LIVE_PROPERTIES = new Set(["value", "checked"]); // The user changes these, so their attributes say nothing.
const descriptions = new WeakMap(); // What each element was last drawn from.
let dueDrawing = null;

/** Describes an element, such as h("p.faint#note", {title: "…"}, "Text"). A child may also be a finished Node. */
export function h(selector, ...rest) {
  const [name, id] = selector.split("#");
  const [tag, ...classes] = name.split(".");
  const hasProperties = rest[0]?.constructor === Object && !rest[0].tag;
  const properties = { id, ...(hasProperties ? rest.shift() : {}) };
  properties.class = [...classes, properties.class ?? ""].join(" ").trim() || undefined;
  return { tag, key: properties.key ?? id, properties, children: flattened(rest) };
}

/** Makes the element's children match these. */
export function patch(parent, ...children) {
  const unused = new Map();
  const counts = new Map();
  for (const node of parent.childNodes) unused.set(slotOf(descriptions.get(node) ?? node, counts), node);
  counts.clear();
  const wanted = flattened(children).map((child) => {
    const slot = slotOf(child, counts);
    const node = unused.get(slot);
    unused.delete(slot);
    return drawn(child, node);
  });
  for (const node of unused.values()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** A finished element, which `patch` puts in its place and otherwise leaves alone. */
export function build(description) {
  const element = drawn(description, undefined);
  descriptions.delete(element);
  return element;
}

/** Wraps a view of an object that never changes, so that it is drawn only once. */
export function once(view) {
  const results = new WeakMap();
  return (object) => {
    if (!results.has(object)) results.set(object, view(object));
    return results.get(object);
  };
}

/** Gives a function that has the page drawn before the next paint, however often it is called until then. */
export function drawing(draw) {
  return () => {
    if (!dueDrawing) requestAnimationFrame(drawNow);
    dueDrawing = draw;
  };
}

/** Draws the page if it has changed, without waiting for the next paint. */
export function drawNow() {
  const draw = dueDrawing;
  if (!draw) return;
  dueDrawing = null;
  const focused = document.activeElement;
  draw();
  // An element that is moved loses the focus.
  if (focused?.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
}

function flattened(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}

// What an old and a new child must share to be the same element: a key, or else their kind and their number in it.
function slotOf(child, counts) {
  if (child instanceof Element) return child;
  if (child.key != null) return `${child.tag} ${child.key}`;
  const kind = child.tag ? `${child.tag}.${child.properties.class?.split(" ")[0]}` : "#text";
  counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return `${kind}/${counts.get(kind)}`;
}

function drawn(child, node) {
  if (child instanceof Node) return child;
  if (!child.tag) {
    if (!node) return document.createTextNode(child);
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  const before = node && descriptions.get(node);
  if (before === child) return node;
  node ??= SVG_TAGS.has(child.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", child.tag)
    : document.createElement(child.tag);
  descriptions.set(node, child);
  patch(node, child.children); // First, since a select takes a value only if it has that option.
  for (const name of Object.keys({ ...before?.properties, ...child.properties })) {
    setProperty(node, name, child.properties[name], before?.properties[name]);
  }
  return node;
}

function setProperty(element, name, value, before) {
  if (LIVE_PROPERTIES.has(name)) {
    if (element[name] !== value || element.tagName === "OPTION") element[name] = value;
  } else if (name === "key" || value === before) {
    return;
  } else if (name.startsWith("on")) {
    element[name] = value && thenDrawn(value);
  } else if (value == null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}

// It gives no result, since a handler that returned false would cancel its event.
function thenDrawn(handler) {
  return (event) => {
    handler(event);
    queueMicrotask(drawNow); // A drawing can itself cause an event, and must end before the next begins.
  };
}
