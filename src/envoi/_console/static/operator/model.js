// All that the operator's view knows. Each part of it is fetched again and again, so it catches up after any gap.

import { Job, call, failureOf, pause } from "../common/api.js";
import { withFrame } from "../common/frames.js";

const REFRESH_SECONDS = { tasks: 3, story: 1.5, outcomes: 5 };
const PAUSE_PER_COST = 10; // A store that is slow to answer is asked less often.
const PATIENCE_SECONDS = 60;
const jobs = { tasks: new Job(), story: new Job(), outcomes: new Job() };

export const model = {
  filters: {
    state: "",
    seconds: "",
    caller: "",
    skill: "",
    tenant: "",
    contextId: "",
    reference: "",
    failedWebhook: false,
  },
  query: {}, // The filters as they were when they were last applied.
  cursors: [null],
  page: null,
  outcomes: null,
  stats: null,
  searchProblem: "",
  troubles: {}, // By route: why the store or the view's server cannot be reached.
  ...aboutTask(""),
};

export let changed = () => {};

export function start(listener) {
  changed = listener;
  addEventListener("hashchange", showTaskOfAddress);
  search();
  showTaskOfAddress();
}

/** Applies the filters to the list and the chart. */
export function search() {
  const given = Object.entries(model.filters).map(([name, value]) => [name, value.trim?.() ?? value]);
  model.query = Object.fromEntries(given.filter(([, value]) => value));
  if (model.query.seconds) model.query.seconds = Number(model.query.seconds);
  if (model.query.caller === "(anonymous)") model.query.caller = "";
  turnTo([null]);
  refreshOutcomes();
}

export function turnTo(cursors) {
  model.cursors = cursors;
  if (model.page) model.page.next = null;
  const parameters = () => ({ ...model.query, after: cursors.at(-1) });
  keepFetching(
    "tasks",
    parameters,
    (line) => line.rows && (model.page = line),
    (problem) => (model.searchProblem = problem),
  );
}

/** The task is in the page's address, so that a reload or a link comes back to it. */
export function openTask(taskId) {
  location.hash = encodeURIComponent(taskId);
}

/** Retries, signals or cancels the open task. `done` is what to say if that works. */
export async function act(route, parameters, done) {
  const { taskId } = model;
  let made = "";
  Object.assign(model, { isActing: true, isConfirming: false, actionProblem: "", notice: "" });
  changed();
  const failure = await failureOf(call(route, { taskId, ...parameters }, (line) => (made = line.taskId ?? made)));
  if (model.taskId !== taskId) return;
  Object.assign(model, { isActing: false, actionProblem: failure?.message ?? "", notice: failure ? "" : done });
  if (!failure) model.signal = { name: null, value: "" };
  if (made) openTask(made);
  refreshStory();
  turnTo(model.cursors);
  refreshOutcomes();
}

function aboutTask(taskId) {
  const action = {
    isActing: false,
    isConfirming: false,
    actionProblem: "",
    notice: "",
    signal: { name: null, value: "" },
  };
  return { taskId, story: null, task: null, storyProblem: "", unfolded: 0, ...action };
}

function showTaskOfAddress() {
  Object.assign(model, aboutTask(new URLSearchParams(`id=${location.hash.slice(1)}`).get("id")));
  refreshStory();
}

function refreshStory() {
  model.troubles.story = "";
  changed();
  if (!model.taskId) return jobs.story.stop();
  const take = ({ story }) => {
    if (!story) return;
    model.story = story;
    if (story.task) model.task = withFrame(model.task, story.task);
  };
  keepFetching(
    "story",
    () => ({ taskId: model.taskId, version: model.task?.version }),
    take,
    (problem) => {
      model.storyProblem = problem;
      if (problem) Object.assign(model, { story: null, task: null });
    },
  );
}

function refreshOutcomes() {
  keepFetching(
    "outcomes",
    () => model.query,
    (line) => line.outcomes && Object.assign(model, line),
    () => {},
  );
}

// `onOutcome` is given the reason of a refusal, or else the empty string.
function keepFetching(route, parametersOf, take, onOutcome) {
  jobs[route].start(async (signal) => {
    while (true) {
      const began = performance.now();
      const failure = await failureOf(call(route, parametersOf(), take, { signal, seconds: PATIENCE_SECONDS }));
      const isUnreachable = failure?.kind === "unreachable";
      model.troubles[route] = isUnreachable ? failure.message : "";
      if (!isUnreachable) onOutcome(failure?.message ?? "");
      changed();
      const cost = failure ? 0 : (performance.now() - began) / 1000;
      await pause(Math.max(REFRESH_SECONDS[route], PAUSE_PER_COST * cost), signal);
    }
  });
}
