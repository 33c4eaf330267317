// Chooses the colours of boards and pods, and builds the tables that several pages show.

import { list, withQuery } from "./api.js";
import { badge, link, table } from "./dom.js";

/** @import { Row } from "./api.js" */
/** @import { Tone } from "./dom.js" */

/** @type {Record<Tone, string>} */
export const HEALTH = { good: "Ready", warn: "Needs attention", bad: "Not ready", idle: "Cordoned" };

/** @param {Row} node @returns {Tone} */
export function nodeTone({ cells, faults }) {
  const marks = cells.Status.split(",");
  if (marks[0] !== "Ready") return "bad";
  if (faults.length > 0 || marks.includes("Replacement")) return "warn";
  return marks.includes("SchedulingDisabled") ? "idle" : "good";
}

/** @param {Row} pod @returns {Tone} */
export function podTone({ cells }) {
  const [ready, all] = cells.Ready.split("/");
  if (["Completed", "Terminating"].includes(cells.Status)) return "idle";
  if (/Err|BackOff|OOM|NotReady|RolledBack|Missing/.test(cells.Status)) return "bad";
  return cells.Status === "Running" && ready === all ? "good" : "warn";
}

/** Lists the pods, with the unhealthy ones first. @param {Row[]} pods @param {"Node" | "Namespace"} place */
export function podTable(pods, place) {
  const rank = (/** @type {Row} */ pod) => ["bad", "warn", "good", "idle"].indexOf(podTone(pod));
  const rows = pods.toSorted((a, b) => rank(a) - rank(b)).map((pod) => {
    const [{ name, namespace = "" }, cells] = [pod.metadata, pod.cells];
    const where = place === "Namespace" ? namespace : cells.Node && link(["boards", cells.Node], cells.Node);
    return [link(["pods", namespace, name], name), badge(podTone(pod), cells.Status), cells.Ready, cells.Restarts, where, cells.Age];
  });
  return table(["Pod", "Status", "Ready", "Restarts", place === "Node" ? "Board" : place, "Age"], rows, "No pods.");
}

/** @param {string} uid @param {AbortSignal} signal */
export async function eventTable(uid, signal) {
  const events = await list(withQuery("/api/v1/events", { fieldSelector: `involvedObject.uid=${uid}` }), signal);
  const rows = events.reverse().map(({ cells }) => [
    cells["Last Seen"],
    badge(cells.Type === "Warning" ? "warn" : "idle", cells.Reason),
    cells.Message,
  ]);
  return table(["Age", "Event", "Message"], rows, "Nothing has happened lately.");
}
