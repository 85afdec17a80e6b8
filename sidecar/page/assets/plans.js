// The installed plans, each with a timeline of the panes in its window.

import { empty, folded, h, pill, queryText, show, table } from "./dom.js";
import { ago, bytes, counted, duration, moment, percent } from "./format.js";

/** @param {Installed} installed */
export function showPlans({ count, plans }) {
  if (count === 0) {
    const hint = "A query gets a plan once it has taken the store 20 ms or more, or if a `[[query]]` names it.";
    return show("plan-list", empty("No plan is installed", hint));
  }
  // The order of their asks would change with every refresh.
  const ordered = plans.toSorted((a, b) => b.bytes - a.bytes || a.text.localeCompare(b.text));
  const [shown, more] = folded("plan-list", ordered, 5);
  const rows = shown.map((plan) => ({
    // The times in a text change from one ask to the next.
    key: plan.text.replace(/\d/g, ""),
    cells: [
      queryText(plan, h("p.muted", {}, `Last used ${ago(plan.idle_seconds)}.`)),
      plan.family === "exact" ? h("span.muted", {}, "None") : h("code", {}, plan.family),
      plan.guarantee === "exact" ? "Exact" : [pill("warn", "Estimate"), h("small", {}, plan.guarantee)],
      bytes(plan.bytes),
      plan.timelines.length > 0 ? plan.timelines.map(timeline) : "It reads no panes.",
    ],
  }));
  const rest = count > plans.length ? `These are the last used of ${counted(count, "plan")}. ` : "";
  show(
    "plan-list",
    table(
      [
        ["Query", "wide"],
        ["Family"],
        ["Guarantee", "wraps"],
        ["Memory", "number"],
        ["Panes in its window, by width", "coverage"],
      ],
      rows,
    ),
    more,
    h(
      "p.footnote",
      {},
      rest,
      "Plans share panes, and each counts all that it shares. A gap is read from the store when it is needed.",
    ),
  );
}

/** @param {Timeline} timeline */
function timeline({ name, start, end, covered, lanes }) {
  /** @param {number} seconds */
  const share = (seconds) => `${(100 * seconds) / (end - start)}%`;
  /** @param {[number, number]} span */
  const fill = ([from, to]) =>
    h("i", {
      style: `left: ${share(from - start)}; width: ${share(to - from)}`,
      title: `${moment(from)} to ${moment(to)}`,
    });
  const tracks = lanes.flatMap(({ width_seconds, spans }) => [
    h("small", {}, width_seconds == null ? "newest" : duration(width_seconds)),
    h("span.track", {}, spans.map(fill)),
  ]);
  const label = `Panes cover ${percent(covered)} of ${name}, from ${moment(start)} to ${moment(end)}`;
  return h(
    "div.timeline",
    { role: "img", "aria-label": label },
    tracks.length > 0 ? tracks : [h("small", {}, "none"), h("span.track")],
    h(
      "small.ends",
      {},
      h("span", {}, moment(start)),
      h("span.name", { title: name }, `${percent(covered)} of ${name}`),
      h("span", {}, moment(end)),
    ),
  );
}
