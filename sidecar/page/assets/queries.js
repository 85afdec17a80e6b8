// The costliest queries, and the reasons for which queries were forwarded.

import { bar, empty, folded, h, pill, prose, queryText, show, table } from "./dom.js";
import { ROUTES, STORES, ago, counted, duration, times } from "./format.js";

/** The reasons that have occurred, the costliest first. @param {Reason[]} reasons */
export function occurred(reasons) {
  return reasons.filter(({ count }) => count > 0).sort((a, b) => b.seconds - a.seconds || b.count - a.count);
}

/** A reason in plain words, and what would change it. @param {Reason} reason */
export function explained({ words, remedy }) {
  return h("p.why", {}, prose(words), " ", h("span.muted", {}, prose(remedy)));
}

/** @param {Status} status @param {string} filter */
export function showQueries(status, filter) {
  const all = status.journal.queries;
  const lines = all.filter(({ route }) => filter === "all" || (filter === "forwarded") === (route === "upstream"));
  if (all.length === 0) {
    return show(
      "query-list",
      empty("No queries yet", "Each query that passes shows here, with its route and its cost."),
    );
  }
  if (lines.length === 0) return show("query-list", empty(`None was ${filter}`, "Each query counts by its last ask."));
  const most = Math.max(...all.map((line) => line.saved_seconds + line.spent_seconds));
  const [shown, more] = folded("query-list", lines, 8);
  const rows = shown.map((line) => ({ key: line.id, cells: cells(line, status, most) }));
  const numbers = ["Asks", "Store", "Transom", "Speed-up"].map(
    (it) => /** @type {[string, string]} */ ([it, "number"]),
  );
  show("query-list", table([["Query", "wide"], ["Route"], ...numbers, ["Store time", "share"]], rows), more);
}

/** @param {Line} line @param {Status} status @param {number} most */
function cells(line, { reasons, stores }, most) {
  const reason = reasons.find(({ name }) => name === line.reason);
  const own = reason ? null : line.own_seconds;
  const ratio = own && line.store_seconds && line.store_seconds / own;
  const facts = [
    `${counted(line.answered)} answered and ${counted(line.forwarded)} forwarded`,
    line.failed > 0 && `, of which ${counted(line.failed)} failed or were given up`,
    `. Saved ${duration(line.saved_seconds)}, spent ${duration(line.spent_seconds)}. Last asked ${ago(line.idle_seconds)}.`,
    !reason && line.store_seconds == null && " The store has never been timed on it, so no saving is counted.",
    !line.is_whole && " Parts of the text are left out.",
  ];
  const again = h("button", { type: "button", "data-try": line.id }, "Try this query");
  const isSaving = line.saved_seconds > line.spent_seconds;
  return [
    [queryText(line, h("p.muted", {}, facts), again), reason && explained(reason)],
    [
      pill(line.route, ROUTES[line.route]),
      h("small", {}, [stores.length > 1 && STORES[line.store], reason?.name].filter(Boolean).join(", ")),
    ],
    counted(line.answered + line.forwarded),
    duration(line.store_seconds),
    duration(own),
    ratio ? h(ratio >= 1 ? "strong.gain" : "span", {}, times(ratio)) : "–",
    [
      bar(["panes", line.saved_seconds / most], ["upstream", line.spent_seconds / most]),
      h("small", {}, isSaving ? `${duration(line.saved_seconds)} saved` : `${duration(line.spent_seconds)} spent`),
    ],
  ];
}

/** @param {Status} status */
export function showReasons(status) {
  const reasons = occurred(status.reasons);
  if (reasons.length === 0) {
    return show("reason-list", empty("Nothing was forwarded", "Each reason shows here with what would change it."));
  }
  const rows = reasons.map((reason) => ({
    key: reason.name,
    cells: [
      explained(reason),
      h("code", {}, reason.name),
      counted(reason.count),
      [
        bar(["upstream", reason.seconds / reasons[0].seconds]),
        h("small", {}, reason.seconds ? duration(reason.seconds) : "not timed"),
      ],
    ],
  }));
  show(
    "reason-list",
    table([["Why, and what would change it", "wide"], ["Reason"], ["Asks", "number"], ["Store time", "share"]], rows),
  );
}
