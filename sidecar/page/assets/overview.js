// Whether Transom helps, in a sentence, four figures and two charts.

import { chart, dots, wash } from "./charts.js";
import { bar, byId, h, prose, show } from "./dom.js";
import { ROUTES, STORES, bytes, counted, duration, percent } from "./format.js";
import { occurred } from "./queries.js";

/** The charts span the uptime, within these seconds. */
const SPAN = { least: 60, most: 3600 };
/** Between the lines of an axis of time, in seconds. */
const STEPS = [0.001, 0.01, 0.1, 0.5, 1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 86400, 864000];
const ALL_ROUTES = /** @type {Route[]} */ (Object.keys(ROUTES));

/** @param {Status} status */
export function showOverview(status) {
  const { routes } = status.journal.total;
  const answered = (routes.panes?.count ?? 0) + (routes.steps?.count ?? 0);
  const all = answered + (routes.upstream?.count ?? 0);
  const [title, ...lines] = verdict(status, answered, all);
  show(
    "verdict",
    notices(status),
    h("h2.headline", {}, title),
    lines.map((line) => h("p.lead", {}, prose(line))),
    all > 0 && tiles(status, answered, all),
  );
  byId("charts").hidden = all === 0;
  if (all > 0) drawCharts(status);
}

/** @param {Status} status @param {number} answered @param {number} all */
function verdict({ stores, reasons, journal }, answered, all) {
  if (all === 0) {
    const hints = stores.map(
      (it) => `Point ${STORES[it.store]} clients at \`${it.listen}\` in place of \`${it.upstream}\`.`,
    );
    return ["No query has come through yet", ...hints];
  }
  const { saved_seconds, spent_seconds } = journal.total;
  const [worst] = occurred(reasons);
  const why = worst ? [`The costliest reason to forward is \`${worst.name}\`. ${worst.words} ${worst.remedy}`] : [];
  if (answered === 0) return ["Transom has forwarded every query so far", ...why];
  if (saved_seconds === 0) return [`Transom has answered ${counted(answered, "query", "queries")} itself`, ...why];
  const share = percent(saved_seconds / (saved_seconds + spent_seconds));
  const [who, whose] = stores.length > 1 ? ["the stores", "their"] : [STORES[stores[0].store], "its"];
  return [`Transom has spared ${who} ${share} of ${whose} query time`, ...why];
}

/** What needs the operator's attention. @param {Status} status */
function notices({ mode, audits, plugins, reasons }) {
  const { disagreed } = audits.verdicts;
  const faulty = plugins.filter((plugin) => plugin.fault).length;
  const held = reasons.find(({ name }) => name === { accelerate: "", shadow: "shadow", forward: "switched-off" }[mode]);
  /** @param {string} target @param {string} text */
  const alarm = (target, text) =>
    h("p.notice.bad", {}, text, " ", h("a", { href: `#${target}` }, `See the ${target}.`));
  return [
    held && h("p.notice.warn", {}, prose(`${held.words} ${held.remedy}`)),
    disagreed > 0 && alarm("audits", `${counted(disagreed, "answer")} disagreed with the store's.`),
    faulty > 0 && alarm("plugins", `${counted(faulty, "plugin is", "plugins are")} out of use.`),
  ];
}

/** @param {Status} status @param {number} answered @param {number} all */
function tiles({ journal, pane_bytes, pane_capacity, store_reads }, answered, all) {
  const { saved_seconds, spent_seconds, routes } = journal.total;
  const [own, forwarded] = [routes.panes ?? routes.steps, routes.upstream];
  const whole = saved_seconds + spent_seconds;
  /** @param {string} title @param {string} figure @param {import("./dom.js").Child} picture @param {string} note */
  const tile = (title, figure, picture, note) =>
    h("div.card", {}, h("dt", {}, title), h("dd.figure", {}, figure), h("dd.muted", {}, picture, note));
  const unmeasured = journal.unmeasured > 0 ? `; ${counted(journal.unmeasured, "answer")} untimed` : "";
  return h(
    "dl.tiles",
    {},
    tile(
      "Store time saved",
      duration(saved_seconds),
      bar(["panes", saved_seconds / whole], ["upstream", spent_seconds / whole]),
      `${duration(spent_seconds)} spent${unmeasured}`,
    ),
    tile(
      "Answered",
      percent(answered / all),
      bar(...ALL_ROUTES.map((route) => /** @type {[string, number]} */ ([route, (routes[route]?.count ?? 0) / all]))),
      `${counted(answered)} of ${counted(all, "query", "queries")}`,
    ),
    tile(
      "Median answer",
      duration(own?.median),
      bar(["panes", own ? own.median / Math.max(own.median, forwarded?.median ?? 0) : 0]),
      forwarded ? `${duration(forwarded.median)} when forwarded` : "Nothing was forwarded",
    ),
    tile(
      "Panes in memory",
      bytes(pane_bytes),
      bar(["panes", pane_bytes / pane_capacity]),
      `of ${bytes(pane_capacity)}; ${counted(store_reads, "read")} of the store`,
    ),
  );
}

/** @type {import("uplot")[] | undefined} */
let plots;

/** @param {Status} status */
function drawCharts({ journal, unix_seconds, uptime_seconds }) {
  const step = journal.period_seconds;
  const count = Math.ceil(Math.min(Math.max(uptime_seconds, SPAN.least), SPAN.most) / step);
  const starts = Array.from({ length: count + 1 }, (_, at) => (Math.floor(uptime_seconds / step) - count + at) * step);
  const known = new Map(journal.periods.map((period) => [period.at, period]));
  const periods = starts.map((start) => known.get(start));
  const times = starts.map((start) => Math.round(unix_seconds - uptime_seconds + start));
  const sums = /** @type {const} */ (["saved_seconds", "spent_seconds"]).map((part) => {
    let sum = 0;
    return periods.map((period) => (sum += period?.[part] ?? 0));
  });
  const medians = ALL_ROUTES.map((route) => periods.map((period) => period?.routes[route]?.median ?? null));
  plots ??= [
    chart(
      byId("time-chart"),
      {
        label: "Store time saved and spent, over time",
        format: duration,
        isFromZero: true,
        steps: STEPS,
        traces: [
          { label: "Saved", tone: "panes", fill: wash("panes") },
          { label: "Spent on forwards", tone: "upstream" },
        ],
      },
      [times, ...sums],
    ),
    chart(
      byId("latency-chart"),
      {
        label: "Median latency of each route, over time",
        format: duration,
        isLog: true,
        traces: ALL_ROUTES.map((tone) => ({
          label: ROUTES[tone],
          tone,
          width: 1,
          spanGaps: true,
          points: dots(tone),
        })),
      },
      [times, ...medians],
    ),
  ];
  plots[0].setData([times, ...sums]);
  plots[1].setData([times, ...medians]);
}
