// The Card tab.

import { h, once } from "../common/dom.js";
import { treeOf } from "../common/tree.js";
import { badge } from "../common/widgets.js";
import { model } from "./model.js";

export function cardView() {
  const { agent, addressDefects } = model;
  const defects = [...addressDefects, ...(agent?.defects ?? [])];
  if (!agent && !defects.length) return h("p.faint", "The card has not been read yet.");
  return [
    h("h2", "Defects"),
    h(
      "div#defects",
      defects.map(defectView),
      !defects.length && h("p.faint", "None in the card. To probe behaviour too, run envoi check."),
    ),
    agent && detailsView(agent),
  ];
}

function defectView({ isError, section, problem, fix }) {
  return h(
    "div.item",
    h("p", isError ? badge("bad", "error") : badge("wary", "warning"), ` ${problem}`),
    h("small", `§${section} · ${fix}`),
  );
}

const chips = (words) =>
  h(
    "div.row",
    words.map((word) => badge("neutral", word)),
  );

const detailsView = once((agent) =>
  h(
    "div.details",
    h("h2", "Skills"),
    agent.skills.map(({ name, description, tags }) => h("div.item", h("h3", name), h("p", description), chips(tags))),
    h("h2", "Interfaces"),
    agent.interfaces.map(({ binding, version, url }) => h("p", `${binding} ${version} `, h("code.faint", url))),
    h("h2", `Version ${agent.version}`),
    chips([...agent.capabilities, ...agent.schemes.map((name) => `needs ${name}`)]),
    h("h2", "The whole card, as published"),
    treeOf(agent.published, { isFolded: true }),
  ),
);
