// The page's state, and its calls to the console's own server.
import { TaskView, badge, button, cardView, el, stateOf, textOf, timeOf, wireView } from "./view.js";

const $ = (id) => document.getElementById(id);
const STATES = ["submitted", "working", "input-required", "auth-required", "completed", "failed", "canceled", "rejected"];
const saved = JSON.parse(sessionStorage.getItem(location.pathname)) ?? { credentials: {}, contextId: "", taskIds: [] };
const save = () => sessionStorage.setItem(location.pathname, JSON.stringify(saved));
let current = null; // the chat's last task
let attached = [];
let chat = new AbortController();

// An integer that a double cannot hold is shown as it was sent.
const exact = (_, value, context) => (Math.abs(value) > 2 ** 53 && typeof value === "number" && context ? JSON.rawJSON(context.source) : value);

function complain(text) {
  $("trouble").textContent = text;
  $("trouble").hidden = !text;
}

// Calls `take` for each line of the answer, and says whether the call worked.
async function call(name, order, take, signal) {
  let worked = true;
  try {
    const body = JSON.stringify({ ...saved.credentials, ...order });
    const response = await fetch(name, { method: "POST", headers: { "Envoi-Console": "1" }, body, signal });
    if (!response.ok) throw new Error(await response.text());
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const text of lines) {
        const line = JSON.parse(text, /\d{16}/.test(text) ? exact : null);
        if (line.wire) showWire(line.wire);
        else if ("error" in line) {
          worked = false;
          complain(line.error);
          $("credentials").open ||= [401, 403].includes(line.status);
        } else take(line);
      }
      await new Promise((resume) => setTimeout(resume)); // lets the page paint and take input
    }
  } catch (error) {
    worked = false;
    if (error.name !== "AbortError") complain(error.message);
  }
  return worked;
}

function showWire(exchanges) {
  for (const exchange of exchanges) {
    const [earlier, view] = [$(exchange.id), wireView(exchange)];
    Object.assign(view, { id: exchange.id, open: earlier?.open });
    if (earlier) earlier.replaceWith(view);
    else $("wire").prepend(view);
  }
  while ($("wire").children.length > 200) $("wire").lastChild.remove();
}

function showTimeline(view) {
  $("timeline").replaceChildren(el("h2", "", "Task"), el("code", "", view.id ?? "A bare message"), view.steps);
}

function showControls() {
  const [running, waiting] = [current?.isRunning, current?.isWaiting];
  $("send").disabled = Boolean(running);
  $("cancel").hidden = !(current?.id && (running || waiting));
  $("doing").textContent = waiting ? "Waiting for your answer" : "";
}

let following = false;
let pinned = true; // to the end of the log, until the user scrolls up
function keepAtEnd() {
  if (following) return;
  following = true;
  requestAnimationFrame(() => {
    following = false;
    if (pinned) $("log").scrollTop = $("log").scrollHeight;
  });
}

function feeding(view) {
  return (line) => {
    const carrier = line.task ?? line.message ?? line.statusUpdate ?? line.artifactUpdate;
    view.id ??= line.task?.id ?? (line.message ? undefined : carrier.taskId);
    view.take(line);
    keepAtEnd();
    if (line.artifactUpdate) return;
    saved.contextId = carrier.contextId ?? saved.contextId;
    if (view.id && !saved.taskIds.includes(view.id)) saved.taskIds.push(view.id);
    save();
    showTimeline(view);
    showControls();
  };
}

function begin() {
  current = new TaskView();
  $("log").append(current.element);
  return current;
}

async function send(event) {
  event.preventDefault();
  const [text, files] = [$("text").value, attached];
  const parts = [...(text.trim() ? [{ text }] : []), ...files];
  if (!parts.length || current?.isRunning) return;
  const [previous, before] = [current, current?.state];
  const view = current?.isWaiting ? current : begin();
  view.state = "submitted";
  $("text").value = "";
  attach([]);
  complain("");
  showControls();
  pinned = true;
  let heard = false;
  const feed = feeding(view);
  const order = { parts, taskId: view.id ?? "", contextId: saved.contextId };
  await call("send", order, (line) => {
    // Not every agent repeats the message in a history.
    if (!heard && !line.task?.history) view.take({ task: { history: [{ messageId: `${Date.now()}`, role: "ROLE_USER", parts }], status: { state: "TASK_STATE_SUBMITTED" } } });
    heard = true;
    feed(line);
  }, chat.signal);
  if (view !== current) return;
  if (!heard) {
    // It was refused, so nothing typed is lost.
    if (view !== previous) view.element.remove();
    current = previous;
    if (current) current.state = before;
    $("text").value ||= text;
    attach(files);
  } else if (view.isRunning) view.state = "unknown";
  showControls();
}

function attach(parts) {
  attached = parts;
  const chip = (part) => button(`${part.filename} ×`, "", () => attach(attached.filter((each) => each !== part)));
  $("attached").replaceChildren(...parts.map(chip));
}

const partOf = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  const described = { filename: file.name, mediaType: file.type || "application/octet-stream" };
  reader.onload = () => resolve({ raw: reader.result.split(",")[1] ?? "", ...described });
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

async function openChat(contextId, taskIds) {
  chat.abort();
  const { signal } = (chat = new AbortController());
  Object.assign(saved, { contextId, taskIds });
  save();
  current = null;
  $("log").replaceChildren();
  for (const taskId of [...taskIds]) {
    const view = begin();
    if (!(await call("get", { taskId }, feeding(view), signal))) {
      if (signal.aborted) return;
      view.element.remove();
      current = null;
    }
  }
  showControls();
  const view = current;
  if (!view?.isRunning) return;
  await call("follow", { taskId: view.id }, feeding(view), signal);
  if (view.isRunning) view.state = "unknown";
  showControls();
}

function listTasks() {
  const { state, own } = $("filters").elements;
  const order = { state: state.value || null, contextId: own.checked ? saved.contextId || "none yet" : "" };
  const row = (task) => {
    const head = el("div", "", badge(stateOf(task.status)), el("small", "", ` ${timeOf(task.status.timestamp)} · ${task.id}`));
    const item = button(head, "item", () => {
      openChat(task.contextId ?? "", [task.id]);
      select("timeline");
    });
    item.append(textOf(task.history?.[0]));
    return item;
  };
  return call("list", order, ({ tasks }) => $("task-list").replaceChildren(...(tasks.length ? tasks.map(row) : [el("p", "item faint", "No tasks.")])));
}

function select(name) {
  for (const tab of document.querySelectorAll("[role=tab]")) {
    const panel = tab.getAttribute("aria-controls");
    tab.ariaSelected = panel === name;
    tab.tabIndex = panel === name ? 0 : -1;
    $(panel).hidden = panel !== name;
  }
  if (name === "tasks") listTasks();
}

async function connect() {
  complain("");
  await call("card", {}, ({ card, defects }) => {
    document.title = `${card.name} · Envoi console`;
    $("name").textContent = card.name;
    $("description").textContent = card.description;
    $("card").replaceChildren(...cardView(card, defects));
  });
  if (!$("log").children.length) await openChat(saved.contextId, saved.taskIds);
}

$("composer").onsubmit = send;
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
};
$("log").onwheel = $("log").ontouchmove = $("log").onkeyup = $("log").onpointerup = () =>
  requestAnimationFrame(() => (pinned = $("log").scrollHeight - $("log").scrollTop - $("log").clientHeight < 40));
$("attach").onclick = () => $("files").click();
$("files").onchange = async () => {
  attach([...attached, ...(await Promise.all([...$("files").files].map(partOf)))]);
  $("files").value = "";
};
$("fresh").onclick = () => openChat("", []);
// A running task's own stream brings the news.
$("cancel").onclick = () => call("cancel", { taskId: current.id }, current.isRunning ? () => {} : feeding(current));
$("filters").onsubmit = $("filters").onchange = (event) => {
  event.preventDefault();
  listTasks();
};
$("credentials-form").onsubmit = (event) => {
  event.preventDefault();
  saved.credentials = Object.fromEntries(new FormData(event.target));
  save();
  $("credentials").open = false;
  connect();
};
$("theme").onclick = () => {
  const now = document.documentElement.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.theme = document.documentElement.dataset.theme = now === "dark" ? "light" : "dark";
};
for (const tab of document.querySelectorAll("[role=tab]")) {
  tab.onclick = () => select(tab.getAttribute("aria-controls"));
  tab.onkeydown = ({ key }) => {
    const next = { ArrowRight: tab.nextElementSibling, ArrowLeft: tab.previousElementSibling }[key];
    next?.focus();
    next?.click();
  };
}
for (const state of STATES) $("filters").elements.state.add(new Option(state, `TASK_STATE_${state.toUpperCase().replace("-", "_")}`));
for (const [name, value] of Object.entries(saved.credentials)) $("credentials-form").elements[name].value = value;
document.documentElement.dataset.theme = localStorage.theme ?? "";
$("timeline").append(el("p", "faint", "Send a message, or pick a task."));
select("card");
connect();
