// Shows boards as a table that can be sorted, and acts on the ones that are ticked.

import { button } from "../dialog.js";
import { badge, fill, h, link, MAX_ROWS, tableRow } from "../dom.js";
import { downSince, nodeState, nodeTone, rank } from "../health.js";
import { count, ORDER, some } from "../text.js";

/** @import { Row } from "../api.js" */

/** The text that each column shows, and is sorted by. @type {Map<string, (node: Row) => string>} */
const COLUMNS = new Map([
  ["Board", (node) => node.metadata.name],
  ["State", (node) => `${rank(nodeTone(node))} ${node.cells["Not-Ready-Since"]} ${nodeState(node)}`],
  ["Site", ({ metadata: { labels = {} } }) => labels["topology.kubernetes.io/zone"] ?? labels.site ?? ""],
  ["Arch", (node) => node.metadata.labels?.arch ?? ""],
  ["Address", (node) => node.cells["Internal-IP"]],
  ["Agent", (node) => node.cells.Version],
  ["System", (node) => node.cells["OS-Image"]],
]);
const ACTIONS = /** @type {const} */ ([["Set a label", "relabel"], ["Cordon", "cordon"], ["Uncordon", "uncordon"], ["Drain", "drain"], ["Reboot", "reboot"]]);

export class BoardTable {
  #bar = h("div", { className: "row bulk" });
  #body = h("div", { className: "scroll" });
  #pager = h("div", { className: "row end" });
  element = h("div", { className: "card boards", hidden: true }, this.#bar, this.#body, this.#pager);
  /** @type {Set<string>} */
  #ticked = new Set();
  /** @type {Row[]} */
  #nodes = [];
  #sort = "";
  #page = 0;
  #mayChange;
  #onSort;

  /** @param {boolean} mayChange @param {(sort: string) => void} onSort */
  constructor(mayChange, onSort) {
    this.#mayChange = mayChange;
    this.#onSort = onSort;
    this.#bar.hidden = !mayChange;
  }

  /** @param {Row[]} nodes @param {string} sort A column's name, after a minus for the reverse order. */
  show(nodes, sort) {
    const [text, sign] = [COLUMNS.get(sort.replace("-", "")), sort.startsWith("-") ? -1 : 1];
    const keyed = nodes.map((node) => ({ node, key: text?.(node) ?? "" }));
    this.#nodes = keyed.sort((a, b) => sign * ORDER.compare(a.key, b.key)).map(({ node }) => node);
    // An action must never reach a board that the filter hides.
    this.#ticked = new Set(nodes.map(({ metadata }) => metadata.name).filter((name) => this.#ticked.has(name)));
    this.#page = sort === this.#sort ? Math.max(0, Math.min(this.#page, Math.ceil(nodes.length / MAX_ROWS) - 1)) : 0;
    this.#sort = sort;
    this.#draw();
  }

  /** @param {string} label @param {boolean} isTicked @param {() => string[]} names */
  #box(label, isTicked, names) {
    const box = h("input", { type: "checkbox", ariaLabel: label, defaultChecked: isTicked });
    box.onchange = () => {
      for (const name of names()) this.#ticked[box.checked ? "add" : "delete"](name);
      this.#draw();
    };
    return box;
  }

  /** @param {string} name */
  #heading(name) {
    const sort = this.#sort || "Board";
    const ariaSort = sort === name ? "ascending" : sort === `-${name}` ? "descending" : null;
    return h("th", { scope: "col", ariaSort }, h("button", { type: "button", onclick: () => this.#onSort(sort === name ? `-${name}` : name) }, name));
  }

  /** @param {Row} node */
  #row(node) {
    const { name } = node.metadata;
    const box = this.#mayChange && this.#box(`Select ${name}`, this.#ticked.has(name), () => [name]);
    const state = h("span", {}, badge(nodeTone(node), nodeState(node)), " ", h("small", {}, downSince(node)));
    const rest = [...COLUMNS.values()].slice(2).map((text) => text(node));
    return tableRow([...COLUMNS.keys()], [h("span", { className: "pick" }, box, link(["boards", name], name)), state, ...rest]);
  }

  #draw() {
    const [total, ticked, start] = [this.#nodes.length, this.#ticked.size, this.#page * MAX_ROWS];
    const all = this.#box("Select all", ticked === total, () => this.#nodes.map(({ metadata }) => metadata.name));
    const act = (/** @type {typeof ACTIONS[number][1]} */ action) => async () => (await import("./board_actions.js"))[action]([...this.#ticked]);
    fill(this.#bar,
      h("label", { className: "pick grow" }, all, ticked ? `${some(ticked, "board")} selected` : `Select all ${count(total)}`),
      ticked > 0 && ACTIONS.map(([text, action]) => button(text, act(action))));
    fill(this.#body, h("table", {},
      h("thead", {}, h("tr", {}, [...COLUMNS.keys()].map((name) => this.#heading(name)))),
      h("tbody", {}, this.#nodes.slice(start, start + MAX_ROWS).map((node) => this.#row(node)))));
    const turn = (/** @type {string} */ text, /** @type {number} */ step, /** @type {boolean} */ disabled) =>
      h("button", { type: "button", disabled, onclick: () => ((this.#page += step), this.#draw()) }, text);
    const end = Math.min(total, start + MAX_ROWS);
    this.#pager.hidden = total <= MAX_ROWS;
    fill(this.#pager, h("small", {}, `${count(start + 1)} to ${count(end)} of ${count(total)}`), turn("Previous", -1, start === 0), turn("Next", 1, end === total));
  }
}
