// The console's page. model.js has all that it knows, and the whole page is drawn from that after every change.

import { drawing, h, patch } from "../common/dom.js";
import { themeButton } from "../common/widgets.js";
import { watchAgent } from "./agent.js";
import { cardView } from "./card.js";
import { catchUp, followOnlyInView } from "./chat.js";
import { composerView } from "./composer.js";
import { closeOnEscape, credentialsView } from "./credentials.js";
import { keepEndInView, logView } from "./log.js";
import { hasCredentials, model, save, watch } from "./model.js";
import { refreshList, tasksView } from "./tasks.js";
import { timelineView } from "./timeline.js";
import { wireView } from "./wire.js";

const TABS = {
  card: { title: "Card", view: cardView },
  tasks: { title: "Tasks", view: tasksView },
  timeline: { title: "Timeline", view: timelineView },
  wire: { title: "Wire", view: wireView },
};
const theme = themeButton();

function draw() {
  const { agent, contact } = model;
  const name = agent?.name ?? (contact === "connecting" ? "Connecting…" : "No card yet");
  const trouble = troubleInWords();
  document.title = agent ? `${name} · Envoi console` : "Envoi console";
  patch(
    document.getElementById("page"),
    h(
      "header",
      h("span.mark", { "aria-hidden": "true" }, "E"),
      h("div.title", h("h1#name", { title: name }, name), h("p#description", agent?.description)),
      credentialsView(),
      theme,
    ),
    h("p#trouble", { role: "alert", hidden: !trouble }, trouble),
    h(
      "main",
      h("section#chat", { "aria-label": "Chat" }, logView(), composerView()),
      h("aside", tabsView(), Object.entries(TABS).map(panelView)),
    ),
  );
  keepEndInView();
}

function troubleInWords() {
  if (model.contact === "lost") {
    const what = model.access === "unknown" ? "No contact with the agent" : "Contact with the agent is lost";
    return `${what}. The console keeps trying. ${model.contactProblem}`;
  }
  if (model.contactProblem) return `The agent does not answer as its card says. ${model.contactProblem}`;
  if (model.access !== "denied") return "";
  const what = hasCredentials() ? "The agent refuses these credentials" : "The agent needs credentials";
  return `${what}. ${model.accessProblem}`;
}

function tabsView() {
  const names = Object.keys(TABS);
  const onkeydown = ({ key }) => {
    const at = names.indexOf(model.tab);
    const next = { ArrowRight: (at + 1) % names.length, ArrowLeft: at - 1, Home: 0, End: -1 }[key];
    if (next !== undefined) selectTab(names.at(next));
  };
  return h(
    "nav",
    { role: "tablist", "aria-label": "Inspector", onkeydown },
    names.map((name) => {
      const isSelected = name === model.tab;
      const state = { "aria-controls": name, "aria-selected": String(isSelected), tabindex: isSelected ? 0 : -1 };
      return h(`button#${name}-tab`, { role: "tab", onclick: () => selectTab(name), ...state }, TABS[name].title);
    }),
  );
}

function panelView([name, { title, view }]) {
  return h(
    `section#${name}`,
    { role: "tabpanel", tabindex: 0, "aria-label": title, hidden: name !== model.tab },
    view(),
  );
}

function selectTab(name) {
  model.tab = name;
  document.getElementById(`${name}-tab`).focus();
  refreshList();
}

watch(drawing(draw));
draw();
addEventListener("pagehide", save);
addEventListener("keydown", closeOnEscape);
document.addEventListener("visibilitychange", followOnlyInView);
watchAgent(() => {
  catchUp();
  refreshList();
});
