// The results of the self-audit, and the plugins.

import { empty, folded, h, pill, queryText, show } from "./dom.js";
import { ago, counted } from "./format.js";

const TONES = { agreed: "panes", undecided: "warn", disagreed: "bad" };
/** @type {Record<string, string>} */
const DOUBTS = { tie: "A tie may explain the difference.", changing: "The data kept changing." };

/** @param {Status} status */
export function showAudits({ audits: { verdicts, findings }, unix_seconds }) {
  if (findings.length === 0) {
    const hint =
      "Transom asks the store a sample of its answers again, and compares. `audit` under `[control]` sets the share.";
    return show("audit-list", empty("No audit has run yet", hint));
  }
  /** @param {Finding} finding */
  const cause = ({ verdict, cause }) =>
    verdict === "disagreed"
      ? `What differed: ${cause}. The plan was retired.`
      : (DOUBTS[cause] ?? (cause && `One side gave no answer (${cause}).`));
  const ordered = findings.toSorted((a, b) => Number(b.verdict === "disagreed") - Number(a.verdict === "disagreed"));
  const [shown, more] = folded("audit-list", ordered, 4);
  const items = shown.map((finding) =>
    h(
      "li",
      { "data-key": finding.unix_seconds },
      h(
        "div",
        {},
        queryText({ text: finding.query, is_whole: true }),
        h("small", {}, `${ago(unix_seconds - finding.unix_seconds)}. ${cause(finding)}`),
      ),
      pill(TONES[finding.verdict], finding.verdict),
    ),
  );
  const tally = `${counted(verdicts.agreed)} agreed with the store, ${counted(verdicts.disagreed)} disagreed, ${counted(verdicts.undecided)} undecided.`;
  show("audit-list", h("ul.items", {}, items), more, h("p.footnote", {}, tally));
}

/** @param {Status} status */
export function showPlugins({ plugins }) {
  const [shown, more] = folded(
    "plugin-list",
    plugins.toSorted((a, b) => Number(!a.fault) - Number(!b.fault)),
    4,
  );
  const items = shown.map(({ name, kind, summary, file, fault }) =>
    h(
      "li",
      { "data-key": name },
      h("div", {}, h("code", {}, name), h("small", {}, fault ?? summary), file && h("small", {}, `From ${file}`)),
      fault ? pill("bad", summary == null ? kind : "set aside") : pill("plain", kind),
    ),
  );
  show("plugin-list", h("ul.items", {}, items), more);
}
