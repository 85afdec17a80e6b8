// The planner's candidates, and the DAG of the one that is picked.

import { h, pill } from "./dom.js";
import { bytes, duration } from "./format.js";

const SVG = "http://www.w3.org/2000/svg";
const TONES = { chosen: "panes", lost: "plain", rejected: "warn" };

/** @param {Run} run @param {AbortSignal} signal */
export function planning({ explanation, graphs, answered_by }, signal) {
  if (!explanation || !answered_by) return null;
  const drawing = h("div.drawing", {
    tabindex: 0,
    role: "group",
    "aria-label": "The plan, from its result down to its sources",
  });
  const sizes = new ResizeObserver(() => connect(drawing));
  signal.addEventListener("abort", () => sizes.disconnect());
  /** @param {string} name */
  const draw = (name) => {
    const graph = layers(graphs[name]);
    drawing.replaceChildren(graph);
    sizes.disconnect();
    sizes.observe(graph);
  };
  const items = explanation.candidates.map(({ name, outcome, why, ask_seconds, pane_bytes = 0, accuracy }) => {
    const canRun = Object.hasOwn(graphs, name);
    const pick = h("input", { type: "radio", name: "candidate", checked: name === answered_by, disabled: !canRun });
    pick.addEventListener("change", () => draw(name));
    const terms = canRun && `Priced at ${duration(ask_seconds)} and ${bytes(pane_bytes)}; ${accuracy}`;
    const gaveWay =
      outcome === "chosen" && name !== answered_by && `the data did not suit it, so ${answered_by} answered`;
    const about = h(
      "div",
      {},
      h("code", {}, name),
      [gaveWay || why, terms].map((line) => line && h("small.sentence", {}, line)),
    );
    return h("li", {}, h("label", {}, pick, about), pill(TONES[outcome], outcome));
  });
  draw(answered_by);
  return h(
    "div.pair.planning",
    {},
    h("div.card", {}, h("h3", {}, "Plan"), drawing),
    h("div.card.flush", {}, h("h3", {}, "Candidates"), h("ul.items", {}, items)),
  );
}

/** Each node lies below all that read it. @param {PlanNode[]} nodes The root first, and each before its inputs. */
function layers(nodes) {
  const paths = new Map([[nodes[0].id, ""]]);
  for (const { id, inputs } of nodes) {
    inputs.forEach((input, place) => {
      const path = paths.get(id) + String.fromCharCode(65 + place);
      if (path.length > (paths.get(input)?.length ?? 0)) paths.set(input, path);
    });
  }
  /** @param {PlanNode} node */
  const path = ({ id }) => paths.get(id) ?? "";
  const ordered = nodes.toSorted((a, b) => path(a).length - path(b).length || (path(a) < path(b) ? -1 : 1));
  /** @param {PlanNode} node */
  const box = ({ id, label, inputs }) =>
    h(
      inputs.length > 0 ? "div.node" : "div.node.leaf",
      { "data-id": id, "data-inputs": inputs.join(" ") },
      h("span.unseen", {}, `Node ${id}, reading ${inputs.join(" and ") || "no other"}: `),
      label,
    );
  const rows = [...Map.groupBy(ordered, (node) => path(node).length).values()];
  return h(
    "div.graph",
    {},
    document.createElementNS(SVG, "svg"),
    rows.map((row) => h("div.layer", {}, row.map(box))),
  );
}

/** Draws the edges between the nodes, wherever the browser has put those. @param {HTMLElement} drawing */
function connect(drawing) {
  const nodes = /** @type {HTMLElement[]} */ ([...drawing.querySelectorAll(".node")]);
  const byId = new Map(nodes.map((node) => [node.dataset.id, node]));
  const edges = nodes.flatMap((node) =>
    (node.dataset.inputs ?? "").split(" ").flatMap((id) => {
      const input = byId.get(id);
      if (!input) return [];
      const [x1, y1] = [node.offsetLeft + node.offsetWidth / 2, node.offsetTop + node.offsetHeight];
      const [x2, y2] = [input.offsetLeft + input.offsetWidth / 2, input.offsetTop];
      const edge = document.createElementNS(SVG, "path");
      edge.setAttribute("d", `M${x1} ${y1}C${x1} ${y1 + 16} ${x2} ${y2 - 16} ${x2} ${y2}`);
      return [edge];
    }),
  );
  drawing.querySelector("svg")?.replaceChildren(...edges);
}
