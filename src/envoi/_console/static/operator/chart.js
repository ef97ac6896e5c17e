// The chart of outcomes over time, as stacked bars and as a table. See outcomes.py.

import { h, once } from "../common/dom.js";
import { badge, counted, dateView, durationOf } from "../common/widgets.js";

const OUTCOMES = ["completed", "failed", "rejected", "canceled"];
const FEWEST_SLOTS = 12; // So that a young store's one bar is not as wide as the page.

export const chartView = once(({ start, seconds, bars, cutAt }) => {
  const timed = bars.map((counts, at) => ({ counts, time: new Date(start + at * seconds * 1000).toISOString() }));
  const totals = OUTCOMES.map((state) => [state, sum(bars.map((counts) => counts[state] ?? 0))]);
  const highest = Math.max(...bars.map(heightOf));
  if (!highest) return h("p.faint#chart", "No task that matches has ended.");
  const slots = Math.max(FEWEST_SLOTS, bars.length);
  const label = totals.map(([state, count]) => `${count} ${state}`).join(", ");
  return h(
    "div#chart",
    h(
      "div.row#totals",
      totals.map(([state, count]) => badge(state, `${count.toLocaleString("en")} ${state}`)),
    ),
    h(
      "small",
      `A bar is ${durationOf(seconds)}, and the highest has ${counted(highest, "task")}.`,
      cutAt && ` Only the newest ${counted(cutAt, "task")} are counted.`,
    ),
    h(
      "svg",
      { viewBox: `0 0 ${slots} ${highest}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      timed.map((bar, at) => barView(bar, slots - bars.length + at, highest)),
    ),
    h(
      "div.row.axis",
      h("small", dateView(new Date(start - (slots - bars.length) * seconds * 1000).toISOString())),
      h("small", "now"),
    ),
    h("details", h("summary", "As a table"), tableView(timed.filter(({ counts }) => heightOf(counts)))),
  );
});

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const heightOf = (counts) => sum(Object.values(counts));

function barView({ counts, time }, slot, highest) {
  let top = highest;
  return OUTCOMES.filter((state) => counts[state]).map((state) => {
    top -= counts[state];
    const place = { x: slot + 0.1, width: 0.8, y: top, height: counts[state] };
    return h(
      "rect",
      { class: state, ...place },
      h("title", `${counts[state]} ${state} from ${new Date(time).toLocaleString()}`),
    );
  });
}

function tableView(bars) {
  return h(
    "table",
    h(
      "tr",
      h("th", "From"),
      OUTCOMES.map((state) => h("th.right", state)),
    ),
    bars.map(({ counts, time }) =>
      h(
        "tr",
        h("td", dateView(time)),
        OUTCOMES.map((state) => h("td.right", counts[state] ?? 0)),
      ),
    ),
  );
}
