// Keeps the page up to date while it is visible.

import { messageOf, request } from "./api.js";
import { fillBox, prepareBox } from "./box.js";
import { byId, h, prose, show, unfolded } from "./dom.js";
import { STORES, duration, moment } from "./format.js";
import { showAudits, showPlugins } from "./health.js";
import { showOverview } from "./overview.js";
import { showPlans } from "./plans.js";
import { showQueries, showReasons } from "./queries.js";

/** In milliseconds. Listing the plans makes Transom look at every pane, so that is done less often. */
const PAUSES = { status: 2000, plans: 6000, patience: 10000 };

/** @type {Status | undefined} */
let status;
/** @type {Installed | undefined} */
let installed;
let plansDue = 0;

function render() {
  if (installed) showPlans(installed);
  if (!status) return;
  showOverview(status);
  showQueries(status, /** @type {HTMLInputElement} */ (byId("filter").querySelector(":checked")).value);
  showReasons(status);
  showAudits(status);
  showPlugins(status);
  prepareBox(status);
  show(
    "footer",
    h("span", {}, `Transom ${status.version}, up for ${duration(Math.ceil(status.uptime_seconds))}`),
    status.stores.map(({ store, listen, upstream }) => h("span", {}, `${STORES[store]}: ${listen} → ${upstream}`)),
    h("a", { href: "metrics" }, "Metrics"),
  );
}

async function refresh() {
  const options = { signal: AbortSignal.timeout(PAUSES.patience) };
  try {
    status = await request("-/status", options);
    if (performance.now() >= plansDue) {
      installed = await request("-/plans", options);
      plansDue = performance.now() + PAUSES.plans;
    }
    show("trouble");
  } catch (error) {
    const since = status ? ` The figures below are from ${moment(status.unix_seconds)}.` : "";
    show("trouble", h("p.notice.bad", {}, prose(`${messageOf(error)}${since} The page keeps trying.`)));
  }
  render();
}

byId("pause").addEventListener("click", () => {
  byId("pause").ariaPressed = String(byId("pause").ariaPressed !== "true");
});
byId("filter").addEventListener("change", render);
document.addEventListener("click", ({ target }) => {
  const data = target instanceof HTMLElement ? target.dataset : {};
  const line = status?.journal.queries.find(({ id }) => String(id) === data.try);
  if (line) fillBox(line);
  if (data.fold) {
    if (!unfolded.delete(data.fold)) unfolded.add(data.fold);
    render();
  }
});

async function keepUp() {
  const isWatched = !document.hidden && byId("pause").ariaPressed !== "true";
  try {
    if (isWatched || !status) await refresh();
  } finally {
    setTimeout(keepUp, PAUSES.status);
  }
}

keepUp();
