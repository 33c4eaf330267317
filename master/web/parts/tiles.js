// Shows boards as tiles. It changes only the tiles that differ, so that 10,000 of them stay quick.

import { fill, h, route } from "../dom.js";
import { downSince, nodeState, nodeTone } from "../health.js";
import { count, ORDER } from "../text.js";

/** @import { Row } from "../api.js" */

/** Beyond this many boards, tiles have no room for text. */
const MOST_NAMED = 150;
const MAX_GROUPS = 200;

/** Sets the children, but changes the DOM only if they differ. @param {HTMLElement} parent @param {HTMLElement[]} children */
function arrange(parent, children) {
  const old = [...parent.children];
  if (old.length === children.length && children.every((child, i) => child === old[i])) return;
  const [focused, fragment] = [document.activeElement, new DocumentFragment()];
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
  if (focused instanceof HTMLElement && parent.contains(focused)) focused.focus({ preventScroll: true });
}

/** Moves the focus with the arrow keys. The Tab key stops only once in each group. @param {KeyboardEvent} event */
function move(event) {
  const grid = /** @type {HTMLElement} */ (event.currentTarget);
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = new Map([["ArrowLeft", -1], ["ArrowRight", 1], ["ArrowUp", -columns], ["ArrowDown", columns]]).get(event.key);
  const tiles = /** @type {HTMLElement[]} */ ([...grid.children]);
  if (!step || event.altKey) return;
  event.preventDefault();
  tiles[tiles.findIndex((tile) => tile === event.target) + step]?.focus();
}

export class Tiles {
  element = h("div");
  /** @type {Map<string, { element: HTMLAnchorElement, node: Row, isNamed: boolean }>} */
  #tiles = new Map();
  /** @type {Map<string, { element: HTMLElement, title: HTMLElement, grid: HTMLElement }>} */
  #groups = new Map();

  /** @param {Row} node @param {boolean} isNamed */
  #tile(node, isNamed) {
    const { name, labels = {} } = node.metadata;
    const known = this.#tiles.get(name);
    if (known?.node === node && known.isNamed === isNamed) return known.element;
    const [element, tone] = [known?.element ?? h("a", { href: route("boards", name) }), nodeTone(node)];
    const state = nodeState(node);
    element.className = `tile ${tone}`;
    element.title = `${name}: ${state} ${downSince(node)}`.trim();
    const marks = [labels.arch, labels.ssd === "true" && "SSD", labels.public_ip === "true" && "public IP"];
    element.replaceChildren(
      ...(isNamed ? [h("b", {}, name), h("span", {}, state), h("small", {}, tone === "bad" ? downSince(node) : marks.filter(Boolean).join(" · "))] : []),
    );
    this.#tiles.set(name, { element, node, isNamed });
    return element;
  }

  /** @param {string} name @param {Row[]} nodes @param {boolean} isNamed */
  #group(name, nodes, isNamed) {
    const [title, grid] = [h("h2"), h("div", { onkeydown: move })];
    const group = this.#groups.get(name) ?? { element: h("section", { className: "group" }, title, grid), title, grid };
    this.#groups.set(name, group);
    fill(group.title, name, h("small", {}, count(nodes.length)));
    group.grid.className = isNamed ? "tiles" : "tiles small";
    const tiles = nodes.map((node) => this.#tile(node, isNamed));
    tiles.forEach((tile, i) => {
      const index = i === 0 ? "0" : "-1";
      if (tile.getAttribute("tabindex") !== index) tile.setAttribute("tabindex", index);
    });
    arrange(group.grid, tiles);
    return group.element;
  }

  /** @param {Row[]} fleet */
  forgetAllBut(fleet) {
    const names = new Set(fleet.map((node) => node.metadata.name));
    for (const name of this.#tiles.keys()) if (!names.has(name)) this.#tiles.delete(name);
  }

  /** @param {Row[]} nodes @param {string} key The label to group by. */
  show(nodes, key) {
    const heading = (/** @type {Row} */ { metadata: { labels = {} } }) =>
      !key ? "All boards" : Object.hasOwn(labels, key) ? `${key}=${labels[key]}` : `without ${key}`;
    const groups = [...Map.groupBy(nodes, heading)].sort(([a], [b]) => ORDER.compare(a, b));
    const rest = groups.splice(MAX_GROUPS).flatMap(([, members]) => members);
    if (rest.length > 0) groups.push(["other values", rest]);
    const names = new Set(groups.map(([name]) => name));
    for (const name of this.#groups.keys()) if (!names.has(name)) this.#groups.delete(name);
    arrange(this.element, groups.map(([name, members]) => this.#group(name, members, nodes.length <= MOST_NAMED)));
  }
}
