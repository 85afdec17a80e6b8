// The store's result and Transom's, plotted together.

import { chart } from "./charts.js";
import { bar, empty, h, table } from "./dom.js";
import { compact, counted } from "./format.js";

const MOST = { lines: 6, rows: 20 };
const TIMESTAMP = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d:\d\d(?:\.\d+)?)([+-]\d\d)?(:\d\d)?)?$/;

/** The values of one series or group, as written, by time. One without times has the time 0. @typedef {Map<number, string>} Values */
/** @typedef {Map<string, Values>} Result */

/** @param {PromData} data @returns {Result} */
function ofSeries(data) {
  /** @param {Record<string, string>} labels */
  const name = ({ __name__ = "", ...labels }) =>
    `${__name__}{${Object.entries(labels)
      .map(([key, value]) => `${key}=${JSON.stringify(value)}`)
      .join(", ")}}`;
  if (data.resultType === "matrix") return new Map(data.result.map((it) => [name(it.metric), new Map(it.values)]));
  if (data.resultType !== "vector") return new Map([[data.resultType, new Map([[0, data.result[1]]])]]);
  return new Map(data.result.map((it) => [name(it.metric), new Map([[0, it.value?.[1] ?? "a histogram"]])]));
}

/** @param {string | null} cell */
function seconds(cell) {
  const [, day, time = "00:00:00", hours, minutes = ":00"] = TIMESTAMP.exec(cell ?? "") ?? [];
  // A time without a zone is plotted as it is written.
  return Date.parse(`${day}T${time}${hours ? hours + minutes : ""}`) / 1000;
}

/**
 * Finds the column of times, if any, and the columns of values: the numbers at the end of a row. The rest name it.
 * @param {Table} table
 * @returns {(table: Table) => Result}
 */
function reader({ columns, rows }) {
  const places = [...columns.keys()];
  const time = places.find(
    (place) => columns.length > 1 && rows.length > 1 && rows.every((row) => seconds(row[place])),
  );
  /** @param {number} place */
  const isNumber = (place) =>
    rows.every((row) => row[place] == null || /^-?([\d.]+(e[-+]?\d+)?|inf|NaN)$/i.test(row[place] ?? ""));
  const least = time == null && rows.length > 1 ? 1 : 0;
  const first = Math.min(Math.max(places.findLastIndex((place) => !isNumber(place)) + 1, least), columns.length - 1);
  const [keys, values] = [places.slice(0, first), places.slice(first)].map((some) => some.filter((it) => it !== time));
  return (table) => {
    /** @type {Result} */
    const result = new Map();
    for (const [number, row] of table.rows.entries()) {
      for (const place of values) {
        const at = time == null ? 0 : seconds(row[time]);
        const parts = keys.map((key) => `${columns[key]}=${row[key] ?? "NULL"}`);
        let name = [...parts, ...(values.length > 1 || parts.length === 0 ? [columns[place]] : [])].join(", ");
        if (result.get(name)?.has(at)) name += ` (row ${number + 1})`;
        result.set(name, (result.get(name) ?? new Map()).set(at, row[place] ?? "NULL"));
      }
    }
    return result;
  };
}

/** @param {Run} run @param {AbortSignal} signal */
export function results({ store, transom }, signal) {
  const answers = [store.answer, transom.answer];
  if (answers.every(({ error }) => error != null)) return null;
  const tables = answers.flatMap((answer) => answer.table ?? []);
  const ofTable = tables.length > 0 ? reader(tables[0]) : null;
  /** @type {Result[]} */
  const both = answers.map(
    ({ series, table }) => (series && ofSeries(series.data)) ?? (table && ofTable?.(table)) ?? new Map(),
  );
  const names = [...new Set(both.flatMap((result) => [...result.keys()]))];
  const title = h("h3", {}, "Results");
  if (names.length === 0) return h("div.card", {}, title, empty("The result is empty", "No series or row matches."));
  const isOverTime = both.some((result) => [...result.values()].some((values) => values.size > 1));
  const shown = names.slice(0, isOverTime ? MOST.lines : MOST.rows);
  const cut = tables.find(({ rows, count }) => rows.length < count);
  const notes = [
    shown.length < names.length && `The first ${shown.length} of ${counted(names.length)} are shown.`,
    cut && `Only ${counted(cut.rows.length)} of ${counted(cut.count, "row")} came to this page.`,
  ].filter(Boolean);
  const footnote = notes.length > 0 && h("p.footnote", {}, `${notes.join(" ")} All were compared.`);
  return h("div.card.flush.results", {}, title, isOverTime ? lines(shown, both, signal) : bars(shown, both), footnote);
}

/** @param {string[]} names @param {Result[]} both */
function bars(names, both) {
  const cells = names.map((name) => both.map((result) => [...(result.get(name)?.values() ?? [])][0]));
  const most = Math.max(
    ...cells
      .flat()
      .map((cell) => Math.abs(Number(cell)))
      .filter(Number.isFinite),
  );
  const rows = names.map((name, place) => ({
    key: place,
    cells: [
      h("code", {}, name),
      ...cells[place].map((cell) => cell ?? "absent"),
      cells[place].map((cell, side) => bar([side ? "panes" : "upstream", Math.abs(Number(cell)) / most])),
    ],
  }));
  return table(
    [
      ["Series or group", "wide"],
      ["Store", "number"],
      ["Transom", "number"],
      ["Store above, Transom below", "paired"],
    ],
    rows,
  );
}

/** @param {string[]} names @param {Result[]} both @param {AbortSignal} signal */
function lines(names, both, signal) {
  const all = both.flatMap((result) => names.map((name) => result.get(name) ?? new Map()));
  const times = [...new Set(all.flatMap((values) => [...values.keys()]))].sort((a, b) => a - b);
  const columns = all.map((values) =>
    times.map((time) => Number(values.get(time))).map((it) => (Number.isFinite(it) ? it : null)),
  );
  const traces = [{ width: 7, alpha: 0.28 }, { width: 1.5 }].flatMap((style) =>
    names.map((label, place) => ({ label, tone: `series-${place}`, ...style })),
  );
  const place = h("div");
  const design = { label: "Both results over time", traces, format: compact, height: 240, hasLegend: false };
  chart(place, design, [times, ...columns], signal);
  const legend = names.map((name, at) =>
    h("li", {}, h("i", { style: `background: var(--series-${at})` }), h("code", {}, name)),
  );
  const key = h("p.muted", {}, "The wide bands are the store's result, and the thin lines are Transom's.");
  return h("div.plot", {}, key, place, h("ul.legend", {}, legend));
}
