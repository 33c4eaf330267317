// The fleet page: what is wrong, and then the boards as tiles or as a table.

import { AS_TABLE, call, may, rowsOf, withQuery } from "../api.js";
import { code, empty, field, fill, h, link, note, offer, row } from "../dom.js";
import { HEALTH, isCordoned, nodeTone } from "../health.js";
import { BoardTable } from "../parts/board_table.js";
import { matcher } from "../parts/filter.js";
import { Tiles } from "../parts/tiles.js";
import { trouble } from "../parts/trouble.js";
import { follow } from "../refresh.js";
import { count, ORDER } from "../text.js";

/** @import { Row } from "../api.js" */
/** @import { Context } from "../main.js" */

const DRAW_EVERY = 250;
const MAX_TILES = 10_000;

/** A cordoned board counts as such whatever its health. @param {Row[]} nodes @param {string} tone */
const having = (nodes, tone) => nodes.filter((node) => (tone === "idle" ? isCordoned(node) : nodeTone(node) === tone));

/** @param {Context} context */
export async function fleet(context) {
  const { query, signal, showError } = context;
  /** @type {Row[] | undefined} */
  let nodes;
  /** @type {number | undefined} */
  let timer;
  const choices = { health: query.get("health") ?? "", view: query.get("view") === "table" ? "table" : "", sort: query.get("sort") ?? "" };
  const filter = h("input", { type: "search", placeholder: "pi-4  ssd  site!=barn", value: query.get("filter") ?? "" });
  const grouping = h("select", {}, h("option", { value: query.get("group") ?? "" }));
  const groupField = field("Group by", grouping);
  const [totals, views] = [h("div", { className: "totals" }), h("div", { className: "views", role: "group", ariaLabel: "View" })];
  const [message, problems, tiles] = [h("div", {}, note("Loading…")), trouble(context), new Tiles()];
  const table = new BoardTable(await may("patch", "nodes"), (sort) => choose({ sort }));

  function draw() {
    if (!nodes) return;
    const labels = new Set([grouping.value]);
    for (const node of nodes) for (const key in node.metadata.labels) labels.add(key);
    offer(grouping, ["", ...[...labels].filter(Boolean).sort()].map((key) => [key, key || "Nothing"]));

    const matching = nodes.filter(matcher(filter.value));
    fill(totals, Object.entries(HEALTH).map(([tone, text]) => {
      const [number, onclick] = [having(matching, tone).length, () => choose({ health: choices.health === tone ? "" : tone })];
      const className = `total ${tone}${number ? "" : " none"}`;
      return h("button", { type: "button", className, ariaPressed: String(choices.health === tone), onclick }, h("b", {}, count(number)), text);
    }));
    fill(views, [["", "Tiles"], ["table", "Table"]].map(([view, text]) =>
      h("button", { type: "button", ariaPressed: String(choices.view === view), onclick: () => choose({ view }) }, text)));
    const [shown, isTable] = [choices.health ? having(matching, choices.health) : matching, choices.view === "table"];
    groupField.hidden = isTable;
    table.element.hidden = !isTable || shown.length === 0;
    // Past the limit, the boards that need attention keep their tiles.
    const isCut = !isTable && shown.length > MAX_TILES;
    const first = () => [...shown.filter((it) => nodeTone(it) !== "good"), ...having(shown, "good")].slice(0, MAX_TILES);
    tiles.show(isTable ? [] : isCut ? first() : shown, grouping.value);
    if (isTable) table.show(shown, choices.sort);
    fill(message, isCut ? note(`Showing ${count(MAX_TILES)} of ${count(shown.length)} boards, the worst first. Filter to see others.`) : shown.length === 0 && (nodes.length === 0
      ? empty("No boards yet", link(["add"], "Add a board"), ", or run ", code("drupe token create"), ".")
      : empty("No board matches", "Change the filter, or choose another state above.")));
  }

  /** Keeps the choices in the URL, so that a view can be reloaded or shared. @param {Partial<typeof choices>} change */
  function choose(change) {
    const all = { filter: filter.value, group: grouping.value, ...Object.assign(choices, change) };
    history.replaceState(null, "", `#/?${new URLSearchParams(Object.entries(all).filter(([, value]) => value))}`);
    draw();
  }

  filter.oninput = grouping.onchange = () => choose({});

  /** Shows what is wrong, and the first boards, while a large fleet loads. @param {Row[]} rows */
  async function preview(rows) {
    const path = withQuery("/api/v1/nodes", { fieldSelector: "status.isSettled=false" });
    const unsettled = rowsOf(await (await call(path, { signal, headers: AS_TABLE })).json());
    problems.showBoards(unsettled.length > 0 ? unsettled : rows);
    tiles.show(rows.filter(matcher(filter.value)), grouping.value);
  }

  /** @type {Map<string, Row>} */
  let latest;
  let [pause, names] = [0, /** @type {string[]} */ ([])];
  follow("/api/v1/nodes", signal, (rows) => {
    latest = rows;
    timer ??= setTimeout(() => {
      const start = performance.now();
      if (names.length !== latest.size || !names.every((name) => latest.has(name))) names = [...latest.keys()].sort(ORDER.compare);
      [nodes, timer] = [names.flatMap((name) => latest.get(name) ?? []), undefined];
      tiles.forgetAllBut(nodes);
      problems.showBoards(nodes);
      draw();
      pause = Math.max(DRAW_EVERY, 5 * (performance.now() - start));
    }, pause);
  }, showError, preview);

  return [h("h1", {}, "Fleet"), problems.element, totals, row(field("Filter", filter), groupField, views), message, tiles.element, table.element];
}
