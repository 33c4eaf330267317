// Lists what is wrong in the fleet, the worst first.

import { get, may } from "../api.js";
import { badge, fill, h, link, note } from "../dom.js";
import { nodeTone, podTone, rank, stepsOf, workloadStates } from "../health.js";
import { repeat } from "../refresh.js";
import { count, some } from "../text.js";

/** @import { Row } from "../api.js" */
/** @import { Tone } from "../dom.js" */
/** @import { Overview } from "../health.js" */
/** @import { Context } from "../main.js" */

/** @typedef {{ tone: Tone, noun: string, what: string, total: number, names: string[][] }} Problem Each name is the path of a page. */

const NAMES_SHOWN = 5;
const PROBLEMS_SHOWN = 8;
const POD_WORDS = new Map([
  ["Unplaced", "No board fits"],
  ["CrashLoopBackOff", "Keeps crashing"],
  ["NotReady", "Not ready"],
  ["RolledBack", "Rolled back"],
  ["ConfigMissing", "Lacks a Secret or a ConfigMap"],
  ["UpdateHeld", "Update held"],
]);

/** Joins the things that have the same problem. @param {{ tone: Tone, noun: string, what: string, steps: string[] }[]} all @returns {Problem[]} */
const gather = (all) =>
  [...Map.groupBy(all, ({ noun, what }) => noun + what).values()].map((same) =>
    ({ ...same[0], total: same.length, names: same.slice(0, NAMES_SHOWN).map(({ steps }) => steps) }));

/** @param {Row[]} nodes */
const ofBoards = (nodes) =>
  gather(nodes.flatMap((node) => {
    const tone = nodeTone(node);
    const whats = tone === "bad" ? ["Not ready"] : [...node.faults];
    if (node.cells.Status.includes("Replacement")) whats.push("Has a replacement");
    return whats.map((what) => ({ tone, noun: "board", what, steps: ["boards", node.metadata.name] }));
  }));

/** @param {Overview} overview @returns {Problem[]} */
function ofWork({ workloads, troubles }) {
  const unwell = workloads.filter(({ kind }) => kind !== "Pod").flatMap((workload) => {
    const [tone, text] = workloadStates(workload)[0] ?? ["idle", ""];
    const isUpgrade = workload.kind === "Upgrade";
    // Without their numbers, workloads in the same state share a line.
    const what = text.replace(/^.* ready$/, tone === "bad" ? "Down" : "Short of pods").replace(/^[\d,]+ (\w+)$/, "Partly $1").replace(/^Failed.*/, "Failed");
    const steps = [...stepsOf(workload), ...(isUpgrade ? [workload.name] : [])];
    return rank(tone) < rank("good") ? [{ tone, noun: isUpgrade ? "upgrade" : "workload", what, steps }] : [];
  });
  const pods = troubles.map(({ reason, count, names }) => ({
    tone: podTone({ cells: { Status: reason, Ready: "" } }),
    noun: "pod",
    what: POD_WORDS.get(reason) ?? reason,
    total: count,
    names: names.map((name) => ["pods", ...name]),
  }));
  return [...gather(unwell), ...pods];
}

/** @param {Problem} problem */
const line = ({ tone, noun, what, total, names }) =>
  h("li", {},
    h("span", {}, badge(tone, what)),
    h("small", {}, some(total, noun)),
    h("span", { className: "names" },
      names.map((steps) => link(steps, steps.at(-1) ?? "")),
      total > names.length && `and ${count(total - names.length)} more`));

/** @param {Context} context */
export function trouble({ signal, showError }) {
  /** @type {{ boards?: Problem[], work?: Problem[], seesAll?: boolean }} */
  const known = {};
  const [first, rest, more, limits] = [h("div"), h("ul"), h("summary"), h("div")];
  const folded = h("details", { hidden: true }, more, rest);
  const element = h("section", { className: "trouble", ariaLabel: "What is wrong", hidden: true }, first, folded, limits);

  function draw() {
    const all = [...(known.boards ?? []), ...(known.work ?? [])].sort((a, b) => rank(a.tone) - rank(b.tone));
    element.hidden = all.length === 0 && !(known.boards && known.work);
    folded.hidden = all.length <= PROBLEMS_SHOWN;
    fill(first, all.length === 0
      ? h("p", { className: "well" }, "Nothing is wrong.")
      : [h("h2", {}, "What is wrong"), h("ul", {}, all.slice(0, PROBLEMS_SHOWN).map(line))]);
    fill(more, `${count(all.length - PROBLEMS_SHOWN)} more`);
    fill(rest, all.slice(PROBLEMS_SHOWN, 100).map(line));
    fill(limits, known.seesAll === false && note("This covers only the namespaces that you may see."));
  }

  repeat(3, signal, async () => {
    known.seesAll ??= await may("list", "pods");
    known.work = ofWork(await get("api/overview", signal));
    draw();
  }, showError);
  return {
    element,
    /** @param {Row[]} nodes */
    showBoards(nodes) {
      known.boards = nodes.length > 0 ? ofBoards(nodes) : undefined;
      draw();
    },
  };
}
