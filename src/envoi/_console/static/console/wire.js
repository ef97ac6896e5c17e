// The Wire tab: each request to the agent, with its answer. See exchanges.py.

import { h, once } from "../common/dom.js";
import { badge, button, counted, sizeOf, timeOf } from "../common/widgets.js";
import { changed, model } from "./model.js";

const MOST_EXCHANGES = 200;
const FIRST_PIECES = 20;
const LATEST_PIECES = 80;

/** Adds what the server tells of some exchanges to what is known of them. */
export function takeExchanges(told) {
  for (const news of told) {
    const known = model.exchanges.find((each) => each.id === news.id);
    if (known) update(known, { ...news, pieces: trimmed([...known.pieces, ...news.pieces]) });
    else if (news.method) add(news);
  }
}

export function wireView() {
  return model.exchanges.length ? model.exchanges.map(exchangeView) : h("p.faint", "No requests yet.");
}

// A check that keeps failing in the same way is listed once.
function add(exchange) {
  const isRepeated = (each) =>
    exchange.isRoutine &&
    each.isRoutine &&
    ["operation", "url", "status"].every((name) => each[name] === exchange[name]);
  const known = model.exchanges.slice(0, 4).find(isRepeated);
  if (known) update(known, { ...exchange, key: known.key, repeats: known.repeats + 1 });
  else model.exchanges = [{ ...exchange, key: exchange.id, repeats: 1 }, ...model.exchanges].slice(0, MOST_EXCHANGES);
}

function update(exchange, fields) {
  model.exchanges = model.exchanges.map((each) => (each.key === exchange.key ? { ...each, ...fields } : each));
  changed();
}

function trimmed(pieces) {
  const isFirst = ([number]) => number <= FIRST_PIECES;
  return [...pieces.filter(isFirst), ...pieces.filter((piece) => !isFirst(piece)).slice(-LATEST_PIECES)];
}

const exchangeView = once((exchange) => {
  const { key, operation, method, url, status, error, size, time, repeats, pieces } = exchange;
  const count = pieces.at(-1)?.[0] ?? 0;
  const facts = [
    timeOf(time),
    size > 0 && sizeOf(size),
    count > 1 && counted(count, "event"),
    repeats > 1 && `${repeats} times`,
  ];
  return h(
    "details.item",
    { key },
    h(
      "summary",
      outcomeView(exchange),
      ` ${operation} `,
      h("small", facts.filter(Boolean).join(" · ")),
      error && h("p.problem", error),
    ),
    h("pre.request", [`${method} ${url}`, ...linesOf(exchange.requestHeaders), "", exchange.body].join("\n").trim()),
    status && h("pre.response", [status, ...linesOf(exchange.responseHeaders)].join("\n")),
    pieces.length > 0 &&
      h(
        "div.events",
        { tabindex: 0 },
        pieces.map((piece, at) => pieceView(piece, pieces[at - 1])),
      ),
    method !== "gRPC" && copyView(exchange),
  );
});

function outcomeView({ status, error, isOpen }) {
  if (error) return badge("bad", status ? `${status}, error` : "no answer");
  if (!status) return badge("neutral", isOpen ? "waiting" : "dropped");
  return badge(isOpen ? "working" : "good", status);
}

function pieceView([number, text], before) {
  const skipped = number - (before?.[0] ?? 0) - 1;
  return [
    skipped > 0 && h("small", { key: `gap ${number}` }, `${counted(skipped, "event")} left out`),
    h("pre", { key: number }, text),
  ];
}

function linesOf(headers) {
  return headers.map(([name, value]) => `${name}: ${value}`);
}

function copyView(exchange) {
  if (!exchange.isWhole) return h("small", "The request is too long to show whole or to copy.");
  return button(exchange.isCopied ? "Copied" : "Copy as curl", async () => {
    const command = curlOf(exchange);
    // There is no clipboard on a page that is not secure.
    await (navigator.clipboard?.writeText(command) ?? prompt("Copy this", command));
    update(exchange, { isCopied: true });
  });
}

function curlOf({ method, url, requestHeaders, body }) {
  const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;
  // With the same key, the command would only get the first answer again.
  const headers = linesOf(requestHeaders.filter(([name]) => name !== "idempotency-key")).map(
    (line) => `-H ${quote(line)}`,
  );
  return ["curl -gN -X", method, quote(url), ...headers, body && `--data-raw ${quote(body)}`].join(" ").trim();
}
