// The fleet page, which shows a tile for each board.

import { follow } from "../api.js";
import { code, count, empty, field, fill, h, link, note, route } from "../dom.js";
import { HEALTH, nodeTone } from "../health.js";

/** @import { Row } from "../api.js" */
/** @import { Tone } from "../dom.js" */
/** @import { Context } from "../main.js" */

/** Beyond this many boards, tiles have no room for text. */
const MOST_NAMED = 150;
const MAX_GROUPS = 200;
const DRAW_EVERY = 250;

/** Parses the filter. Each word is part of a name, or `key=value`, `key!=value` or `!key`. @param {string} text */
function matcher(text) {
  const tests = text.split(/[\s,]+/).filter(Boolean).map((word) => {
    const [, key, sign, value] = word.match(/^(.+?)(!=|=)(.*)$/) ?? [];
    return (/** @type {Row} */ { metadata: { name, labels = {} } }) => {
      if (sign) return (labels[key] === value) === (sign === "=");
      if (word.startsWith("!")) return !Object.hasOwn(labels, word.slice(1));
      return name.includes(word.toLowerCase()) || Object.hasOwn(labels, word);
    };
  });
  return (/** @type {Row} */ node) => tests.every((test) => test(node));
}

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

class Tiles {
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
    const state = tone === "warn" ? node.faults.join(", ") || "Has a replacement" : HEALTH[tone];
    element.className = `tile ${tone}`;
    element.title = `${name}: ${state}`;
    const marks = [labels.arch, labels.ssd === "true" && "SSD", labels.public_ip === "true" && "public IP"];
    element.replaceChildren(
      ...(isNamed ? [h("b", {}, name), h("span", {}, state), h("small", {}, marks.filter(Boolean).join(" · "))] : []),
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

const ORDER = new Intl.Collator("en", { numeric: true });

/** @param {Context} context */
export function fleet({ query, signal, showError }) {
  /** @type {Row[] | undefined} */
  let nodes;
  /** @type {number | undefined} */
  let timer;
  let health = query.get("health") ?? "";
  const filter = h("input", { type: "search", placeholder: "pi-4  ssd=true  site!=barn", value: query.get("filter") ?? "" });
  const wanted = query.get("group") ?? "";
  const grouping = h("select", {}, h("option", { value: wanted }));
  const [totals, message, tiles] = [h("div", { className: "totals" }), h("div", {}, note("Loading…")), new Tiles()];

  function draw() {
    if (!nodes) return;
    const [group, labels] = [grouping.value, new Set([grouping.value])];
    for (const node of nodes) for (const key in node.metadata.labels) labels.add(key);
    const keys = [...labels].filter(Boolean).sort().slice(0, 1000);
    fill(grouping, h("option", { value: "" }, "Nothing"), keys.map((key) => h("option", { value: key }, key)));
    grouping.value = group;

    const matching = nodes.filter(matcher(filter.value));
    const byTone = Map.groupBy(matching, nodeTone);
    fill(totals, Object.entries(HEALTH).map(([tone, text]) =>
      h("button", { type: "button", className: `total ${tone}`, ariaPressed: String(health === tone), onclick: () => choose(tone) },
        h("b", {}, count(byTone.get(/** @type {Tone} */ (tone))?.length ?? 0)), text),
    ));
    const shown = health ? (byTone.get(/** @type {Tone} */ (health)) ?? []) : matching;
    tiles.show(shown, group);
    fill(message, shown.length === 0 && (nodes.length === 0
      ? empty("No boards yet", link(["add"], "Add a board"), ", or run ", code("drupe token create"), ".")
      : empty("No board matches", "Change the filter, or choose another state above.")));
  }

  function choose(tone = "") {
    if (tone) health = health === tone ? "" : tone;
    const chosen = Object.entries({ filter: filter.value, group: grouping.value, health }).filter(([, value]) => value);
    history.replaceState(null, "", `#/?${new URLSearchParams(chosen)}`);
    draw();
  }

  filter.oninput = grouping.onchange = () => choose();
  /** @type {Map<string, Row>} */
  let latest;
  follow("/api/v1/nodes", signal, (rows) => {
    latest = rows;
    timer ??= setTimeout(() => {
      [nodes, timer] = [[...latest.values()].sort((a, b) => ORDER.compare(a.metadata.name, b.metadata.name)), undefined];
      tiles.forgetAllBut(nodes);
      draw();
    }, nodes ? DRAW_EVERY : 0);
  }, showError);

  const controls = h("div", { className: "row" }, field("Filter", filter), field("Group by", grouping));
  return [h("h1", {}, "Fleet"), totals, controls, message, tiles.element];
}
