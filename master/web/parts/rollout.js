// Shows how far the rollout of a workload or an upgrade has come.

import { badge, h, note, prose } from "../dom.js";
import { rolloutState } from "../health.js";
import { count } from "../text.js";

/** @import { Child, Tone } from "../dom.js" */
/** @import { Progress } from "../health.js" */

/** @param {Progress} progress @param {Child[]} buttons */
export function rolloutView(progress, buttons) {
  /** @type {[Tone, number, string][]} */
  const parts = [["good", progress.updated, "updated"], ["warn", progress.pending, "pending"], ["bad", progress.failed, "failed"], ["idle", progress.offline, "offline"]];
  const bar = h("div", { className: "bar", ariaHidden: "true" }, parts.map(([tone, number]) => {
    const part = h("i", { className: tone });
    part.style.flexGrow = String(number);
    return part;
  }));
  const counts = h("span", { className: "grow" }, parts.map(([, number, word]) => `${count(number)} ${word}`).join(", "));
  return [h("div", { className: "row" }, badge(...rolloutState(progress)), counts, buttons), bar, ...progress.notes.map((it) => note(prose(it)))];
}
