// Asks the master what a change would do to the pods, and shows the answer.

import { call, DRUPE, list } from "../api.js";
import { badge, h, note, prose, table } from "../dom.js";
import { some } from "../text.js";

/**
 * @typedef {{ name: string, namespace: string, node: string, preempted?: boolean }} Stop
 * @typedef {{ name: string, namespace: string, node: string | null, advice: string, replaces: Stop | null }} Start
 * @typedef {{ pods: Start[], stopped: Stop[], isComplete: boolean }} Plan
 */

/** Returns only what the changes cause, without the pods that have no board already. @param {{ objects?: object[], drain?: string[] }} changes @returns {Promise<Plan>} */
export async function planOf(changes) {
  const waiting = new Set((await list("/api/v1/pods?fieldSelector=spec.nodeName%3D")).map(({ metadata }) => `${metadata.namespace}/${metadata.name}`));
  /** @type {Plan} */
  const plan = await (await call(`${DRUPE}/plan`, { method: "POST", body: JSON.stringify(changes), patience: 120 })).json();
  const isCaused = (/** @type {Start} */ pod) => pod.node || !waiting.has(`${pod.namespace}/${pod.name}`);
  return { ...plan, pods: plan.pods.filter(isCaused) };
}

/** Lists the pods that would have no board first. @param {Plan} plan */
export function planView({ pods, stopped, isComplete }) {
  const replaced = new Set(pods.map(({ replaces }) => `${replaces?.namespace}/${replaces?.name}`));
  const [homeless, placed] = [pods.filter(({ node }) => !node), pods.filter(({ node }) => node)];
  const ends = stopped.filter(({ namespace, name }) => !replaced.has(`${namespace}/${name}`));
  const rows = [
    ...homeless.map(({ name, replaces, advice }) => [replaces?.name ?? name, badge("bad", "Fits nowhere"), prose(advice)]),
    ...ends.map(({ name, node, preempted }) => [name, badge("warn", preempted ? "Is preempted" : "Stops"), prose(`On ${node}`)]),
    ...placed.map(({ name, node, replaces }) => {
      const isMoved = replaces && replaces.node !== node;
      return [replaces?.name ?? name, badge("idle", isMoved ? "Moves" : replaces ? "Is replaced" : "Starts"), prose(isMoved ? `From ${replaces.node} to ${node}` : `On ${node}`)];
    }),
  ];
  return [
    homeless.length > 0 && h("p", { className: "warning" }, `${some(homeless.length, "pod")} would have no board.`),
    table(["Pod", "Plan", "Where"], rows, "No pod starts, stops or moves."),
    !isComplete && note("The rollout has too many steps to plan in full. This is its start."),
  ];
}
