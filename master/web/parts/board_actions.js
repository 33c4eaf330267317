// What an operator can do to one board or to many: label, cordon, drain and reboot.

import { get, ifMissing, nodePath, send, withQuery, workPath } from "../api.js";
import { ask } from "../dialog.js";
import { field, h } from "../dom.js";
import { count, messageOf, some } from "../text.js";
import { planOf, planView } from "./plan.js";

/** @import { Metadata } from "../api.js" */

/** @typedef {{ metadata: Metadata, spec: { volumes?: { emptyDir?: object }[] }, status: { phase?: string } }} Pod */

/** A browser has six connections, and the page needs some for itself. */
const AT_ONCE = 3;
const LINES_SHOWN = 10;
/** A drain reads the pods of each board before it asks. */
const MAX_DRAINED = 100;

/** @param {string[]} lines */
const first = (lines) => [...lines.slice(0, LINES_SHOWN), lines.length > LINES_SHOWN && `And ${count(lines.length - LINES_SHOWN)} more.`];

/** @param {string[]} names */
const subject = (names) => (names.length === 1 ? names[0] : some(names.length, "board"));

/** @param {string[]} names */
const listed = (names) => names.length > 1 && `${names.slice(0, LINES_SHOWN).join(", ")}${names.length > LINES_SHOWN ? ", …" : "."}`;

/**
 * Does the work for each name, also if some fail. Returns a line for each failure.
 * @param {string[]} names
 * @param {(name: string) => Promise<unknown>} work
 */
async function forEach(names, work) {
  const [waiting, progress] = [names.values(), h("p", { className: "toast", role: "status", hidden: names.length <= AT_ONCE })];
  /** @type {string[]} */
  const failures = [];
  let done = 0;
  document.body.append(progress);
  await Promise.all(Array.from({ length: AT_ONCE }, async () => {
    for (const name of waiting) {
      progress.textContent = `${count(done++)} of ${count(names.length)} done. Keep this tab open.`;
      await work(name).catch((error) => failures.push(`${name}: ${messageOf(error)}`));
    }
  }));
  progress.remove();
  return failures;
}

/** Changes each board, and reports those that could not be changed. @param {string[]} names @param {(name: string) => Promise<unknown>} work */
async function change(names, work) {
  const failures = await forEach(names, work);
  if (failures.length > 0) await ask(`That failed on ${count(failures.length)} of ${some(names.length, "board")}`, first(failures));
  return failures.length === 0;
}

/** @param {string[]} names @param {boolean} unschedulable */
const setCordon = (names, unschedulable) => change(names, (name) => send("PATCH", nodePath(name), { spec: { unschedulable } }));

/** @param {string[]} names */
export async function cordon(names) {
  const effect = "They get no new pods, except those of DaemonSets. Their pods keep running.";
  if (names.length === 1 || await ask(`Cordon ${subject(names)}?`, [listed(names), effect], "Cordon")) await setCordon(names, true);
}

/** @param {string[]} names */
export const uncordon = async (names) => void (await setCordon(names, false));

/** @param {string[]} names */
export async function relabel(names) {
  const label = h("input", { required: true, pattern: "[^=]+=.*|[^=]+-", placeholder: "site=barn", title: "KEY=VALUE, or KEY- to remove it" });
  const content = [listed(names), field("Label", label), "Write `site-` to remove the label site. Workloads that select by it will follow."];
  if (!(await ask(`Label ${subject(names)}`, content, "Set"))) return;
  const [key, ...value] = label.value.split("=").map((part) => part.trim());
  const labels = value.length > 0 ? { [key]: value.join("=") } : { [key.slice(0, -1)]: null };
  await change(names, (name) => send("PATCH", nodePath(name), { metadata: { labels } }));
}

/** @param {string[]} names */
export async function reboot(names) {
  const effect = "Pods are not moved first. A board that is offline reboots when it is back, and one with an update lock when that is released.";
  if (!(await ask(`Reboot ${subject(names)}?`, [listed(names), effect], "Reboot"))) return;
  await change(names, async (name) => {
    const boot = (await get(nodePath(name))).status.nodeInfo?.bootID;
    if (!boot) throw new Error("It has not reported since it joined. Wait until it is ready.");
    await send("PATCH", nodePath(name), { metadata: { annotations: { "drupe.io/reboot": boot } } });
  });
}

/** @param {Pod} pod */
const ownerOf = (pod) => pod.metadata.ownerReferences?.find((it) => it.controller)?.kind;

/** Lists the pods that a drain evicts. Those that run on each board stay. @param {string[]} names */
async function leaving(names) {
  /** @type {Pod[]} */
  const pods = [];
  for (const name of names) pods.push(...(await get(withQuery("/api/v1/pods", { fieldSelector: `spec.nodeName=${name}` }))).items);
  return pods.filter((pod) => !pod.metadata.deletionTimestamp && !isPerBoard(pod));
}

/** @param {Pod} pod */
const isPerBoard = (pod) => ["DaemonSet", "CronJob"].includes(ownerOf(pod) ?? "") || (ownerOf(pod) === "Job" && "batch.drupe.io/each-board" in (pod.metadata.labels ?? {}));

/** @param {Pod[]} pods */
const losses = (pods) =>
  pods.filter(({ status }) => status.phase !== "Succeeded" && status.phase !== "Failed").flatMap((pod) => [
    ...(ownerOf(pod) ? [] : [`${pod.metadata.name} has no workload, so nothing will replace it.`]),
    ...(pod.spec.volumes?.some((it) => it.emptyDir) ? [`${pod.metadata.name} loses the files in its emptyDir.`] : []),
  ]);

/** @param {string[]} names */
export async function drain(names) {
  if (names.length > MAX_DRAINED) throw new Error(`The page drains at most ${MAX_DRAINED} boards at once. Select fewer, or use \`drupe drain -l SELECTOR\`.`);
  const [plan, told] = await Promise.all([planOf({ drain: names }), leaving(names).then(losses)]);
  const effect = "A drain cordons a board and evicts its pods. The pods of DaemonSets stay, and so does the data of volume claims.";
  if (!(await ask(`Drain ${subject(names)}?`, [listed(names), effect, ...planView(plan), ...first(told)], "Drain"))) return;
  // The cordon comes before the list, or a pod could arrive in between and stay.
  if (!(await setCordon(names, true))) return;
  const pods = await leaving(names);
  const untold = losses(pods).filter((loss) => !told.includes(loss));
  if (untold.length > 0 && !(await ask("More has arrived", [...first(untold), "If you cancel, the cordon stays."], "Drain"))) return;
  const failures = await forEach(pods.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`), (pod) => {
    const [namespace, name] = pod.split("/");
    return send("POST", `${workPath("pods", namespace, name)}/eviction`).catch(ifMissing);
  });
  const title = `${subject(names)} ${names.length === 1 ? "is" : "are"} ${failures.length > 0 ? "not fully drained" : "drained"}`;
  await ask(title, [`Evicted: ${some(pods.length - failures.length, "pod")}.`, ...first(failures)]);
}
