// Builds and updates elements. A string always becomes text, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @param {string} name A tag, perhaps with classes, as in `p.muted`.
 * @param {Attributes} [attributes]
 * @param {(Child | Child[])[]} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (value != null && value !== false) set(element, key, String(value));
  }
  element.append(...nodes(children.flat()));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const given = children.filter((child) => child != null && child !== false);
  return given.map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/** @param {HTMLElement} element @param {string} key @param {string} value */
function set(element, key, value) {
  // The content security policy allows styles only through the object model.
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives an element new content by changing only what differs, so that focus, selection and open rows stay.
 * @param {string} id
 * @param {(Child | Child[])[]} children
 */
export function show(id, ...children) {
  const focused = document.activeElement;
  patch(byId(id), nodes(children.flat()));
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @param {Node} parent @param {Node[]} wanted */
function patch(parent, wanted) {
  /** @param {Node} node */
  const identity = (node) => node.nodeName + (node instanceof HTMLElement ? (node.dataset.key ?? "") : "");
  const spare = Map.groupBy(parent.childNodes, identity);
  const kept = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    if (old instanceof HTMLElement && node instanceof HTMLElement) update(old, node);
    else if (old && old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  kept.forEach((node, place) => {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
  });
}

/** @param {HTMLElement} old @param {HTMLElement} wanted */
function update(old, wanted) {
  for (const key of old.getAttributeNames()) {
    if (key !== "open" && !wanted.hasAttribute(key)) old.removeAttribute(key);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  patch(old, [...wanted.childNodes]);
}

/** A sentence of Transom's own, in which code is between backquotes. @param {string} sentence */
export function prose(sentence) {
  return sentence.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part));
}

/** @param {string} title @param {string} hint */
export function empty(title, hint) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, prose(hint)));
}

/** @param {string} tone @param {string} text */
export function pill(tone, text) {
  return h(`span.pill.${tone}`, {}, text);
}

/** A bar of parts, each with its tone and its share of the whole width. @param {[string, number][]} parts */
export function bar(...parts) {
  const shown = parts.filter(([, share]) => share > 0);
  const fills = shown.map(([tone, share]) => h(`i.${tone}`, { style: `width: ${100 * Math.min(share, 1)}%` }));
  return h("span.bar", { "aria-hidden": true }, fills);
}

/**
 * In a narrow window each row becomes a card, whose cells show their headings.
 * @param {[string, string?][]} columns Each heading and its class.
 * @param {{ key: string | number, cells: (Child | Child[])[] }[]} rows
 */
export function table(columns, rows) {
  const head = h(
    "tr",
    {},
    columns.map(([title, kind]) => h("th", { scope: "col", class: kind }, title)),
  );
  /** @param {Child | Child[]} cell @param {number} place */
  const td = (cell, place) => h("td", { class: columns[place][1], "data-title": columns[place][0] }, cell);
  const body = rows.map(({ key, cells }) => h("tr", { "data-key": key }, cells.map(td)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

/** A query, which opens to its full length. @param {Excerpt} excerpt @param {(Child | Child[])[]} more */
export function queryText({ text, is_whole }, ...more) {
  const code = h("code", {}, text, !is_whole && !text.includes("…") && "…");
  return h("details.query", {}, h("summary", {}, code), ...more);
}

/** The ids of the lists that are shown whole. @type {Set<string>} */
export const unfolded = new Set();

/**
 * The first few items of the list in the element `id`, and a button for the rest.
 * @template T
 * @param {string} id @param {T[]} items @param {number} few
 * @returns {[T[], Child]}
 */
export function folded(id, items, few) {
  const isWhole = unfolded.has(id);
  const label = isWhole ? "Show fewer" : `Show all ${items.length}`;
  const button = h("button.more", { type: "button", "data-fold": id, "aria-expanded": String(isWhole) }, label);
  return [isWhole ? items : items.slice(0, few), items.length > few && button];
}
