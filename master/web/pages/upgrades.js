// The page of upgrades: the versions that the boards run, and how far each upgrade has come.

import { DRUPE, get, may, send } from "../api.js";
import { button } from "../dialog.js";
import { badge, card, empty, fill, h, link, note, prose, table } from "../dom.js";
import { rolloutView } from "../parts/rollout.js";
import { repeat } from "../refresh.js";
import { count, ORDER } from "../text.js";

/** @import { Context } from "../main.js" */
/** @import { Board } from "./board.js" */

/** @typedef {{ metadata: { name: string }, spec: { version: string, paused?: boolean } }} Upgrade */

const NAMES_SHOWN = 5;
const PARTS = [
  { part: "agent", title: "The agent", field: "kubeletVersion", command: "drupe upgrade agent RELEASE" },
  { part: "os", title: "The operating system", field: "imageVersion", command: "drupe upgrade os BUNDLE" },
];

/** @param {Board[]} nodes @param {string} field */
function versionTable(nodes, field) {
  const groups = [...Map.groupBy(nodes, ({ status }) => status.nodeInfo?.[field] ?? "")].filter(([version]) => version);
  const rows = groups.sort(([a], [b]) => ORDER.compare(b, a)).map(([version, boards]) => [
    version,
    count(boards.length),
    h("span", { className: "names" }, boards.slice(0, NAMES_SHOWN).map(({ metadata: { name } }) => link(["boards", name], name)), boards.length > NAMES_SHOWN && "…"),
  ]);
  return table(["Version", "Boards", "Such as"], rows, "No board reports a version.");
}

/** Lists the boards that are under way or have failed. @param {Board[]} nodes @param {Upgrade} upgrade */
function boardTable(nodes, { metadata, spec }) {
  const orders = nodes.flatMap(({ metadata: { name }, status }) =>
    (status.upgrades ?? []).filter(({ order, phase }) => (order.part ?? "agent") === metadata.name && order.version === spec.version && phase !== "Done").map((it) => ({ name, ...it })));
  const rows = orders.sort((a, b) => Number(b.phase === "Failed") - Number(a.phase === "Failed")).map(({ name, phase = "Fetching", percent, message }) =>
    [link(["boards", name], name), badge(phase === "Failed" ? "bad" : "warn", percent && percent < 100 ? `${phase}, ${percent}%` : phase), message && prose(message)]);
  return rows.length > 0 && table(["Board", "Step", ""], rows, "");
}

/** @param {Context} context */
export async function upgrades({ signal, showError }) {
  const [maySee, mayChange] = await Promise.all([may("list", "upgrades"), may("patch", "upgrades")]);
  if (!maySee) return [empty("Only an administrator may see upgrades", link([], "Go to the fleet"))];
  const bodies = PARTS.map(() => h("div", {}, note("Loading…")));

  /** @type {() => void} */
  const again = repeat(3, signal, async () => {
    /** @type {[{ items: Upgrade[] }, { items: Board[] }]} */
    const [{ items }, { items: nodes }] = await Promise.all([get(`${DRUPE}/upgrades`, signal), get("/api/v1/nodes", signal)]);
    for (const [i, { part, field, command }] of PARTS.entries()) {
      const [path, upgrade] = [`${DRUPE}/upgrades/${part}`, items.find(({ metadata }) => metadata.name === part)];
      const toggle = () => send("PATCH", path, { spec: { paused: !upgrade?.spec.paused } }).then(again);
      const progress = upgrade && [
        h("p", { className: "advice" }, `Upgrade to ${upgrade.spec.version}`),
        ...rolloutView(await get(`${path}/rollout`, signal), [mayChange && button(upgrade.spec.paused ? "Resume" : "Pause", toggle)]),
        boardTable(nodes, upgrade),
        h("h3", {}, "Versions"),
      ];
      fill(bodies[i], progress, versionTable(nodes, field), note(prose(`To start an upgrade, run \`${command}\`.`)));
    }
  }, showError);
  return [h("h1", {}, "Upgrades"), ...PARTS.map(({ title }, i) => card(title, bodies[i]))];
}
