// The tables of pods and of events, which the pages of boards and workloads share.

import { get, list, withQuery } from "../api.js";
import { badge, h, link, MAX_ROWS, prose, route, table } from "../dom.js";
import { podTone, rank } from "../health.js";
import { ORDER, when } from "../text.js";

/** @import { Child } from "../dom.js" */

/**
 * @typedef {object} Pod
 * @property {string} namespace
 * @property {string} name
 * @property {Record<string, string>} cells
 * @property {string | null} daemonSet
 * @property {string} revision The hash of the revision that runs.
 * @property {string} failure Why a new revision does not run.
 * @property {{ message?: string, lastTransitionTime?: string } | null} held What its update waits for.
 * @property {string[]} containers
 * @property {{ container: string, isPrevious: boolean, end: { exitCode: number, reason?: string, finishedAt?: string } }[]} crashes
 */

/** The exit codes after SIGKILL and SIGTERM, which an update or a failed probe leaves. */
const STOP_CODES = [137, 143];

/** @param {string} kind @param {string} namespace @param {string} name @param {AbortSignal} signal @returns {Promise<Pod[]>} */
export const podsOf = (kind, namespace, name, signal) => get(withQuery("api/pods", { kind, namespace, name }), signal);

/** Says how each container last crashed, with a link to its log, and what an update waits for. @param {Pod} pod */
function remarks({ namespace, name, crashes, held, failure }) {
  const lines = crashes.map(({ container, isPrevious, end: { exitCode, reason, finishedAt } }) => {
    const href = withQuery(route("pods", namespace, name), { log: container, ...(isPrevious && { previous: "true" }) });
    const how = reason === "OOMKilled" ? "ran out of memory" : STOP_CODES.includes(exitCode) ? `was stopped (${exitCode})` : `exited with ${exitCode}`;
    return h("div", {}, h("a", { href }, `${container} ${how}`), finishedAt && ` at ${when(finishedAt)}`);
  });
  if (failure) lines.push(h("div", {}, prose(failure)));
  if (held) lines.push(h("div", {}, prose(`Waits for ${held.message}`), held.lastTransitionTime && `, since ${when(held.lastTransitionTime)}`));
  return lines.length > 0 && h("div", { className: "remarks" }, lines);
}

/**
 * Lists the pods, with the unhealthy ones first.
 * @param {Pod[]} pods
 * @param {Record<string, (pod: Pod) => Child>} more The columns that this page adds.
 */
export function podTable(pods, more, none = "No pods.") {
  const keyed = pods.map((pod) => ({ pod, order: rank(pod.held || pod.failure ? "warn" : podTone(pod)) }));
  for (const it of keyed) if (podTone(it.pod) === "bad") it.order = rank("bad");
  keyed.sort((a, b) => a.order - b.order || ORDER.compare(a.pod.cells.Node, b.pod.cells.Node) || ORDER.compare(a.pod.name, b.pod.name));
  const rows = keyed.slice(0, MAX_ROWS).map(({ pod }) => [
    link(["pods", pod.namespace, pod.name], pod.name),
    h("div", {}, badge(podTone(pod), pod.cells.Status), remarks(pod)),
    pod.cells.Ready,
    pod.cells.Restarts,
    pod.cells.Age,
    ...Object.values(more).map((cell) => cell(pod)),
  ]);
  return table(["Pod", "State", "Ready", "Restarts", "Age", ...Object.keys(more)], rows, none, pods.length);
}

/** @param {string} uid @param {AbortSignal} signal */
export async function eventTable(uid, signal) {
  const events = await list(withQuery("/api/v1/events", { fieldSelector: `involvedObject.uid=${uid}` }), signal);
  const rows = events.reverse().map(({ cells }) => [badge(cells.Type === "Warning" ? "warn" : "idle", cells.Reason), cells["Last Seen"], prose(cells.Message)]);
  return table(["Event", "Age", "Message"], rows, "Nothing has happened lately.");
}
