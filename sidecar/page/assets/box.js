// The query box: runs one query on both routes, and shows how that went.

import { messageOf, request } from "./api.js";
import { bar, byId, h, pill, prose, show } from "./dom.js";
import { ROUTES, STORES, duration, times } from "./format.js";
import { planning } from "./graph.js";
import { explained } from "./queries.js";
import { results } from "./results.js";

const EXAMPLES = {
  prometheus: "topk(5, sum by (job) (rate(http_requests_total[1h])))",
  clickhouse: "SELECT k, count() AS n FROM t WHERE at > now() - INTERVAL 1 DAY GROUP BY k ORDER BY n DESC LIMIT 10",
  postgres: "SELECT k, count(*) AS n FROM t WHERE at > now() - interval '1 day' GROUP BY k ORDER BY n DESC LIMIT 10",
};
const VERDICTS = {
  same: ["good", "Both routes give the same answer."],
  estimate: ["warn", "The answers differ, since one is an estimate."],
  unsure: ["warn", "The answers differ, as a tie or new data may explain."],
  differs: ["bad", "The answers differ."],
  failed: ["bad", "The store gives no answer to compare with."],
};

const form = /** @type {HTMLFormElement} */ (byId("box"));
/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));
/** @type {Reason[]} */
let reasons = [];
/** Ends the run, and then whatever draws its outcome. */
let current = new AbortController();

/** @param {Status} status */
export function prepareBox(status) {
  reasons = status.reasons;
  if (field("store").value) return;
  show(
    "store",
    status.stores.map(({ store }) => h("option", { value: store }, STORES[store])),
  );
  fitToStore();
}

/** @param {Line} line */
export function fillBox({ store, text }) {
  if (field("store").value !== store) {
    field("store").value = store;
    fitToStore();
  }
  field("query").value = text;
  byId("try").scrollIntoView();
  field("query").focus({ preventScroll: true });
}

function fitToStore() {
  const store = /** @type {Store} */ (field("store").value);
  for (const part of /** @type {NodeListOf<HTMLElement>} */ (form.querySelectorAll("[data-for]"))) {
    part.hidden = !part.dataset.for?.includes(store);
  }
  // What was typed for one store must not be sent to another.
  for (const id of ["user", "password", "database", "headers"]) field(id).value = "";
  field("query").placeholder = EXAMPLES[store];
  if (store === "postgres") byId("credentials").toggleAttribute("open", true);
}

/** @param {boolean} isRunning */
function setRunning(isRunning) {
  if (!isRunning && document.activeElement === byId("cancel")) byId("run").focus();
  byId("run").ariaDisabled = String(isRunning);
  byId("cancel").hidden = !isRunning;
}

async function run() {
  if (byId("run").ariaDisabled === "true") return;
  current.abort();
  const { signal } = (current = new AbortController());
  const typed = ["store", "query", "user", "password", "database", "headers"].map((id) => [id, field(id).value]);
  const when = { range_seconds: Number(field("range").value), end_ms: Date.parse(field("end").value) || null };
  const body = JSON.stringify({ ...Object.fromEntries(typed), ...when });
  setRunning(true);
  byId("outcome").replaceChildren();
  show("run-state", h("p.notice.busy", {}, "Building the panes, then asking the store and Transom…"));
  try {
    /** @type {Run} */
    const outcome = await request("-/try", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body,
      signal,
    });
    const [tone, sentence] = VERDICTS[outcome.verdict];
    byId("outcome").append(h("div.stack", {}, timing(outcome), results(outcome, signal), planning(outcome, signal)));
    show(
      "run-state",
      h(`p.notice.${tone}`, {}, h("strong", {}, sentence), outcome.detail && h("small.sentence", {}, outcome.detail)),
    );
  } catch (error) {
    show(
      "run-state",
      signal.aborted ? h("p.notice", {}, "Cancelled.") : h("p.notice.bad", {}, prose(messageOf(error))),
    );
  } finally {
    setRunning(false);
  }
}

/** @param {Run} run */
function timing({ store, transom, build_seconds, label }) {
  if (transom.answer.error != null && store.answer.error != null) return null;
  const reason = reasons.find(({ name }) => name === label.reason);
  const most = Math.max(store.seconds, transom.seconds, reason ? 0 : build_seconds);
  /** @param {string} title @param {string} tone @param {number} seconds */
  const row = (title, tone, seconds) => [
    h("dt", {}, title),
    h("dd", {}, bar([tone, seconds / most])),
    h("dd.number", {}, duration(seconds)),
  ];
  const ratio = store.seconds / transom.seconds;
  const isCompared = !reason && store.answer.error == null;
  return h(
    "div.card",
    {},
    h(
      "h3",
      {},
      "Times",
      pill(label.route, ROUTES[label.route]),
      label.accuracy !== "exact" && pill("warn", label.accuracy),
      isCompared && h(ratio >= 1 ? "span.gain" : "span.muted", {}, `${times(ratio)} the store's speed`),
    ),
    reason && explained(reason),
    h(
      "dl.times",
      {},
      row("Store", "upstream", store.seconds),
      !reason && row("Transom, first ask", "faint", build_seconds),
      row("Transom", label.route, transom.seconds),
    ),
  );
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
byId("store").addEventListener("change", fitToStore);
byId("cancel").addEventListener("click", () => current.abort());
