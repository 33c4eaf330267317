// Shows why each board fits a workload, or does not.

import { get } from "../api.js";
import { badge, card, field, fill, h, link, note, prose, row, table } from "../dom.js";
import { repeat } from "../refresh.js";
import { count } from "../text.js";

/**
 * @typedef {{ nodes: string[], score: number | null, reasons: string[] }} Group
 * @typedef {{ summary: string, advice: string, groups: Group[], node: string | null, reason: string | null }} Why
 */

const NAMES_SHOWN = 6;

/** @param {Why} why @param {string} wanted Part of a board's name. */
function explain({ summary, advice, groups, node, reason }, wanted) {
  const rows = groups.flatMap(({ nodes, score, reasons }) => {
    const names = nodes.filter((name) => name.includes(wanted));
    const boards = h("div", { className: "names" },
      names.slice(0, NAMES_SHOWN).map((name) => link(["boards", name], name)),
      names.length > NAMES_SHOWN && `and ${count(names.length - NAMES_SHOWN)} more`);
    const verdict = score === null ? badge("bad", "Does not fit") : badge("good", score ? `Fits, scores ${score}` : "Fits");
    return names.length > 0 ? [[boards, verdict, reasons.length > 0 && h("div", {}, reasons.map((it) => h("div", {}, prose(it))))]] : [];
  });
  return [
    h("p", { className: "advice" }, prose(reason ? `A pod is on ${node}. When it was placed: ${reason}.` : advice)),
    note(prose(reason ? `If it were placed now: ${advice}. ${summary}.` : `${summary}.`)),
    table(["Boards", "Verdict", "Why"], rows, "No board matches."),
  ];
}

/** @param {string} path The workload's. @param {AbortSignal} signal */
export function placement(path, signal) {
  /** @type {Why | undefined} */
  let why;
  const reasons = h("div", {}, note("Loading…"));
  const draw = () => why && fill(reasons, explain(why, search.value.trim()));
  const search = h("input", { type: "search", oninput: draw });
  const finder = h("div", { hidden: true }, row(field("Find a board", search)));
  repeat(5, signal, async () => {
    why = await get(`${path}/placement`, signal);
    finder.hidden = !search.value && (why?.groups.flatMap(({ nodes }) => nodes).length ?? 0) <= NAMES_SHOWN;
    draw();
  }, (message) => message && fill(reasons, note(prose(message))));
  return card("Placement", reasons, finder);
}
