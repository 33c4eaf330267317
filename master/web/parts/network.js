// A board's place on the network, and the path from one of its pods to a Service.

import { callBoard, get, list, nodePath, withQuery, workPath } from "../api.js";
import { attempt, submit } from "../dialog.js";
import { badge, card, choice, facts, field, fill, h, note, prose, row, table } from "../dom.js";
import { podsOf } from "./pods.js";

/** @import { Context } from "../main.js" */
/** @import { Board } from "../pages/board.js" */

/** @typedef {{ reaches: boolean, steps: { name: string, passed: boolean, message: string }[] }} Reachability */

const STEPS = new Map([["dns", "DNS"]]);

/** @param {Reachability} answer */
const verdict = ({ reaches, steps }) => [
  h("p", { className: reaches ? "advice" : "warning" }, reaches ? "The pod reaches the Service." : "The pod does not reach all of the Service."),
  table(["Step", "Result", "Details"], steps.map(({ name, passed, message }) =>
    [STEPS.get(name) ?? name[0].toUpperCase() + name.slice(1), passed ? badge("good", "Passed") : badge("bad", "Failed"), prose(message)]), ""),
];

/** @param {string} node @param {Context} context */
export async function network(node, { signal }) {
  /** @type {Board} */
  const { spec, status } = await get(nodePath(node), signal);
  const [pods, services] = await Promise.all([podsOf("Node", "", node, signal), list("/api/v1/services", signal)]);
  const condition = (/** @type {string} */ type) => status.conditions?.find((it) => it.type === type);
  const fault = condition("NetworkUnavailable");
  const about = facts({
    "Between boards": fault?.status === "True" ? prose(fault.message ?? "Unavailable") : status.network ? `WireGuard, on UDP port ${status.network.port}` : "This board has not joined",
    Addresses: status.addresses?.filter(({ type }) => type !== "Hostname").map(({ address }) => address).join(", "),
    "Pods' addresses": spec.podCIDR,
    "To the master": condition("Traffic")?.message,
  });

  const running = pods.filter(({ cells }) => cells.Status === "Running");
  const from = choice(running.map(({ namespace, name }) => [workPath("pods", namespace, name), name]));
  const to = choice(services.map(({ metadata }) => `${metadata.name}.${metadata.namespace}`).map((name) => [name, name]));
  const result = h("div", { role: "status" });
  const onsubmit = attempt(async () => {
    fill(result, note("Connecting…"));
    const response = await callBoard(withQuery(`${from.value}/reach`, { service: to.value }), signal).finally(() => fill(result));
    fill(result, verdict(await response.json()));
  });
  const check = running.length === 0 || services.length === 0
    ? [note("This needs a running pod on the board, and a Service.")]
    : [note("Opens a connection, and shows whether it goes directly or through a relay."),
      h("form", { onsubmit }, row(field("From the pod", from), field("To the Service", to), submit("Check the path"))), result];
  return [card("Network", about), card("Paths", check)];
}
