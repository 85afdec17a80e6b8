// Numbers and names as people read them.

export const STORES = { prometheus: "Prometheus", clickhouse: "ClickHouse", postgres: "PostgreSQL" };
export const ROUTES = { panes: "Panes", steps: "Stored steps", upstream: "Forwarded" };

/** @param {number} value */
function brief(value) {
  return value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });
}

/** @param {number | null | undefined} seconds */
export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds > 0 && seconds < 0.9995) return `${brief(seconds * 1000)} ms`;
  if (seconds < 59.5) return `${brief(seconds)} s`;
  /** @param {number} count @param {number} per @param {string} large @param {string} small */
  const split = (count, per, large, small) =>
    `${Math.floor(count / per)} ${large}` + (count % per ? ` ${count % per} ${small}` : "");
  if (seconds < 3599.5) return split(Math.round(seconds), 60, "min", "s");
  if (seconds < 86370) return split(Math.round(seconds / 60), 60, "h", "min");
  return split(Math.round(seconds / 3600), 24, "d", "h");
}

/** @param {number} seconds */
export function ago(seconds) {
  if (seconds < 5) return "just now";
  return `${duration(seconds < 60 ? Math.round(seconds) : Math.round(seconds / 60) * 60)} ago`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${brief(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} count @param {string} [one] @param {string} [many] */
export function counted(count, one = "", many = `${one}s`) {
  return count.toLocaleString("en") + (one && ` ${count === 1 ? one : many}`);
}

/** Only the whole is 100%, and only nothing is 0%. @param {number} share */
export function percent(share) {
  return `${share > 0 && share < 1 ? Math.min(99, Math.max(1, Math.round(100 * share))) : 100 * share}%`;
}

/** @param {number} ratio */
export function times(ratio) {
  return `${brief(ratio)}×`;
}

/** In the reader's time zone, with the day unless that is today. @param {number} unixSeconds */
export function moment(unixSeconds) {
  const date = new Date(1000 * unixSeconds);
  const time = date.toLocaleTimeString("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? time : `${date.toLocaleDateString("en", { month: "short", day: "numeric" })}, ${time}`;
}

/** A value of a result, on an axis. @param {number} value */
export function compact(value) {
  return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 });
}
