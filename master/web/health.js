// Chooses the colours and the words for boards, pods and workloads. Green is only for what is known to be well.

import { badge } from "./dom.js";
import { count, some, when } from "./text.js";

/** @import { Row } from "./api.js" */
/** @import { Tone } from "./dom.js" */

/**
 * @typedef {object} Progress
 * @property {number} updated
 * @property {number} pending
 * @property {number} failed
 * @property {number} offline
 * @property {boolean} isDone
 * @property {boolean} isHalted
 * @property {boolean} isPaused
 * @property {string[]} notes
 * @property {string} [gate] Set while a stage waits to be promoted.
 *
 * @typedef {object} Summary A workload or an upgrade.
 * @property {string} kind
 * @property {string} namespace
 * @property {string} name
 * @property {Record<string, string>} cells
 * @property {[number, number] | null} availability The pods that are wanted, and those that are available.
 * @property {Progress | null} rollout
 * @property {{ desired?: number, failed?: number } | null} boards For a Job or a CronJob that runs on each board.
 * @property {string | null} lastRun The state of a CronJob's latest Job.
 *
 * @typedef {{ workloads: Summary[], morePods: number, troubles: { reason: string, count: number, names: [string, string][] }[] }} Overview
 * @typedef {[Tone, string]} State
 */

/** @type {Record<Tone, string>} */
export const HEALTH = { good: "Ready", warn: "Needs attention", bad: "Not ready", idle: "Cordoned" };

/** Sorts the worst first. @param {Tone} tone */
export const rank = (tone) => ["bad", "warn", "good", "idle"].indexOf(tone);

/** @param {Row} node */
export const isCordoned = (node) => node.cells.Status.includes("SchedulingDisabled");

/** @param {Row} node @returns {Tone} */
export function nodeTone(node) {
  if (!node.cells.Status.startsWith("Ready")) return "bad";
  if (node.faults.length > 0 || node.cells.Status.includes("Replacement")) return "warn";
  return isCordoned(node) ? "idle" : "good";
}

/** @param {Row} node */
export function nodeState(node) {
  const tone = nodeTone(node);
  const state = tone === "warn" ? node.faults.join(", ") || "Has a replacement" : HEALTH[tone];
  return tone !== "idle" && isCordoned(node) ? `Cordoned, ${tone === "bad" ? state.toLowerCase() : state}` : state;
}

/** @param {Row} node */
export const downSince = ({ cells }) => (cells["Not-Ready-Since"] ? `since ${when(cells["Not-Ready-Since"])}` : "");

/** @param {{ cells: Record<string, string> }} pod @returns {Tone} */
export function podTone({ cells }) {
  const [ready, all] = cells.Ready.split("/");
  if (["Completed", "Terminating", "Idle"].includes(cells.Status)) return "idle";
  if (/Err|BackOff|OOM|NotReady|RolledBack|Missing|Evicted|Failed|Exceeded/.test(cells.Status)) return "bad";
  return cells.Status === "Running" && ready === all ? "good" : "warn";
}

/** @param {Progress} progress @returns {State} */
export function rolloutState({ failed, offline, updated, isDone, isHalted, isPaused, gate }) {
  if (failed > 0) return ["bad", isHalted && !isPaused ? "Halted" : `${count(failed)} failed`];
  if (isPaused) return ["warn", "Paused"];
  if (gate) return ["warn", "Waits to be promoted"];
  if (isHalted) return ["bad", "Halted"];
  if (!isDone) return ["warn", "Rolling out"];
  if (offline > 0) return ["warn", `${count(offline)} offline`];
  return [updated > 0 ? "good" : "idle", "Rolled out"];
}

/** Returns what there is to say of a workload, the worst first. @param {Summary} workload @returns {State[]} */
export function workloadStates({ kind, cells, availability, rollout, boards, lastRun }) {
  /** @type {State[]} */
  const states = [];
  if (kind === "Pod") states.push([podTone({ cells }), cells.Status]);
  if (boards && !boards.desired) states.push(["warn", "Matches no board"]);
  if (boards?.failed) states.push(["bad", `Failed on ${some(boards.failed, "board")}`]);
  if (kind === "Job") states.push([cells.Status === "Failed" ? "bad" : cells.Status === "Complete" ? "good" : "idle", `${cells.Status}, ${cells.Completions.replace("/", " of ")}`]);
  if (kind === "CronJob") states.push(["idle", cells.Suspend === "true" ? "Suspended" : `Runs at ${cells.Schedule}`]);
  if (lastRun === "Failed") states.push(["bad", "The last run failed"]);
  const progress = rollout && rolloutState(rollout);
  if (progress && (kind === "Upgrade" || rank(progress[0]) < rank("good"))) states.push(progress);
  if (availability && rollout) {
    const [wanted, ready] = availability;
    const tone = wanted === 0 ? "idle" : ready === 0 ? "bad" : ready < wanted ? "warn" : states.length > 0 ? "idle" : "good";
    states.push([tone, `${count(ready)} of ${count(wanted)} ready`]);
  }
  return states.sort(([a], [b]) => rank(a) - rank(b));
}

/** @param {Summary} workload */
export const workloadTone = (workload) => workloadStates(workload)[0]?.[0] ?? "idle";

/** @param {Summary} workload */
export const workloadBadges = (workload) => workloadStates(workload).map(([tone, text]) => badge(tone, text));

/** The path segments of a workload's page. @param {Summary} workload */
export const stepsOf = ({ kind, namespace, name }) => (kind === "Upgrade" ? ["upgrades"] : [`${kind.toLowerCase()}s`, namespace, name]);
