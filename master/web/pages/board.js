// The page of one board, with a tab for each thing that an operator does there.

import { get, ifMissing, isAdmin, list, may, nodePath, send } from "../api.js";
import { attempt, button, rowButton, submit } from "../dialog.js";
import { badge, card, code, empty, facts, field, fill, h, link, note, prose, route, table } from "../dom.js";
import { downSince, isCordoned, nodeState, nodeTone } from "../health.js";
import { cordon, drain, reboot, uncordon } from "../parts/board_actions.js";
import { charts } from "../parts/chart.js";
import { logViewer } from "../parts/logs.js";
import { network } from "../parts/network.js";
import { eventTable, podsOf, podTable } from "../parts/pods.js";
import { terminal } from "../parts/terminal.js";
import { variables } from "../parts/variables.js";
import { volumes } from "../parts/volumes.js";
import { repeat } from "../refresh.js";

/** @import { Labels, Metadata } from "../api.js" */
/** @import { Child } from "../dom.js" */
/** @import { Context } from "../main.js" */

/**
 * @typedef {object} Board
 * @property {Metadata} metadata
 * @property {{ podCIDR?: string, taints?: { key: string, value?: string, effect: string }[] }} spec
 * @property {object} status
 * @property {Record<string, Labels | undefined>} [status.attributes]
 * @property {Labels} [status.nodeInfo]
 * @property {{ type: string, address: string }[]} [status.addresses]
 * @property {{ port: number }} [status.network]
 * @property {{ type: string, status: string, message?: string }[]} [status.conditions]
 * @property {{ order: { part?: string, version: string }, phase?: string, percent?: number, message?: string }[]} [status.upgrades]
 */

const SOURCES = { operator: "Set by an operator", declared: "Declared by the board", detected: "Detected" };

/** @param {Board} node @param {((labels: Record<string, null>) => Promise<unknown>) | false} relabel */
function attributeTable({ metadata, status: { attributes = {} } }, relabel) {
  const rows = Object.entries(metadata.labels ?? {}).map(([key, value]) => {
    const [source, words] = Object.entries(SOURCES).find(([it]) => Object.hasOwn(attributes[it] ?? {}, key)) ?? [];
    const remove = source === "operator" && relabel && rowButton("Remove", `Remove the label ${key}`, () => relabel({ [key]: null }));
    return [code(`${key}=${value}`), words ?? "Set by the master", remove];
  });
  return table(["Attribute", "", ""], rows, "None.");
}

/** @param {Board} node */
function conditionTable({ status: { conditions = [] } }) {
  // A board that is away may have any fault by now.
  const isAway = conditions.some(({ type, status }) => type === "Ready" && status === "Unknown");
  const rows = conditions.filter(({ type }) => type !== "Traffic").map(({ type, status, message }) => {
    const isWell = (status === "True") === (type === "Ready");
    const tone = type === "Ready" ? (isWell ? "good" : "bad") : status === "Unknown" || isAway ? "idle" : isWell ? "good" : "warn";
    return [type, badge(tone, { True: "Yes", False: "No" }[status] ?? "Unknown"), message && prose(message)];
  });
  return table(["Condition", "Status", ""], rows, "The board has reported none.");
}

/** @param {string} name @param {Context} context */
async function overview(name, { signal, showError }) {
  const [path, [mayChange, seesAll]] = [nodePath(name), await Promise.all([may("patch", "nodes"), may("list", "pods")])];
  const [pods, attributes, conditions, about, events] = Array.from({ length: 5 }, () => h("div"));
  /** @type {(labels: Record<string, string | null>) => Promise<void>} */
  const relabel = (labels) => send("PATCH", path, { metadata: { labels } }).then(again);

  const again = repeat(2, signal, async () => {
    /** @type {Board} */
    const node = await get(path, signal);
    const { nodeInfo: info = {}, addresses = [] } = node.status;
    fill(about, facts({
      Roles: Object.keys(node.metadata.labels ?? {}).flatMap((key) => key.split("node-role.kubernetes.io/").slice(1)).join(", "),
      Taints: node.spec.taints?.map((it) => `${it.key}${it.value ? `=${it.value}` : ""}:${it.effect}`).join(", "),
      Addresses: addresses.filter(({ type }) => type !== "Hostname").map(({ address }) => address).join(", "),
      Agent: info.kubeletVersion,
      System: info.osImage,
      Kernel: info.kernelVersion,
      Runtime: info.containerRuntimeVersion,
    }));
    fill(attributes, attributeTable(node, mayChange && relabel));
    fill(conditions, conditionTable(node));
    fill(pods, podTable(await podsOf("Node", "", name, signal), { Namespace: (pod) => pod.namespace }, seesAll ? "No pods." : "No pods that you may see."));
    fill(events, await eventTable(node.metadata.uid, signal));
  }, showError);

  const label = h("input", { required: true, pattern: "[^=]+=.*", placeholder: "site=barn", title: "KEY=VALUE" });
  const onsubmit = attempt(async () => {
    const [key, ...value] = label.value.split("=").map((part) => part.trim());
    await relabel({ [key]: value.join("=") });
    label.value = "";
  });
  const form = mayChange && h("form", { className: "row", onsubmit }, field("Set a label", label), submit("Set"));
  return [
    charts(path, signal),
    card("Pods", pods, !seesAll && note("Pods in the namespaces that you may not see are hidden.")),
    h("div", { className: "columns" }, card("Attributes", attributes, form), h("div", {}, card("System", about), card("Conditions", conditions))),
    card("Events", events),
  ];
}

/** Keeps a list of the board's containers up to date. @param {string} name @param {Context} context @param {ReturnType<typeof terminal>} viewer */
async function withPods(name, { signal, showError }, { element, update }) {
  const refresh = async () => update(await podsOf("Node", "", name, signal));
  await refresh();
  repeat(5, signal, refresh, showError);
  return [h("div", { className: "card" }, element)];
}

/** @param {string} name @param {Context} context */
async function logs(name, context) {
  const viewer = logViewer(context.signal, (await isAdmin()) && { path: nodePath(name), text: "The board's agent" });
  const content = await withPods(name, context, viewer);
  viewer.show();
  return content;
}

/** @param {string} name @param {Context} context */
const shell = async (name, context) =>
  withPods(name, context, terminal(context.signal, (await isAdmin()) && { path: nodePath(name), text: "The board itself, as root" }));

/** @type {Map<string, [string, (name: string, context: Context) => Promise<Child[]>]>} */
const TABS = new Map([
  ["", ["Overview", overview]],
  ["variables", ["Variables", variables]],
  ["logs", ["Logs", logs]],
  ["terminal", ["Terminal", shell]],
  ["volumes", ["Volumes", volumes]],
  ["network", ["Network", network]],
]);

/** @param {Context} context */
export async function board(context) {
  const { steps: [, name, tab = ""], signal, showError, end } = context;
  const [path, heading] = [nodePath(name), h("div", { className: "row" })];
  const gone = empty(`The board ${name} was not found`, "It may have been deleted. ", link([], "Go to the fleet"));
  const [exists, mayChange, mayEnter, seesVolumes] = await Promise.all([get(path, signal).catch(ifMissing), may("patch", "nodes"), may("create", "pods/exec"), may("list", "persistentvolumes")]);
  if (!exists) return [gone];
  const content = await (TABS.get(tab)?.[1] ?? overview)(name, context);

  /** @type {() => void} */
  const again = repeat(2, signal, async () => {
    const [node] = (await list(path, signal).catch(ifMissing)) ?? [];
    if (!node) return end(gone);
    const asked = node.metadata.annotations?.["drupe.io/reboot"];
    const isRebooting = asked && asked === (await get(path, signal)).status.nodeInfo?.bootID;
    const act = (/** @type {string} */ text, /** @type {typeof drain} */ work) => button(text, () => work([name]).then(again));
    fill(heading,
      badge(nodeTone(node), `${nodeState(node)} ${downSince(node)}`.trim()),
      isRebooting && badge("warn", "Told to reboot"),
      h("span", { className: "grow" }, mayChange && node.cells.Status.includes("Replacement") && link(["add"], "A new board asks to replace it")),
      mayChange && h("span", { className: "actions" }, isCordoned(node) ? act("Uncordon", uncordon) : act("Cordon", cordon), act("Drain", drain), act("Reboot", reboot)));
  }, showError);

  // Someone who may enter the pods of only one namespace has a terminal on each pod's own page.
  const offered = [...TABS].filter(([step]) => ({ terminal: mayEnter, network: mayEnter, volumes: seesVolumes })[step] ?? true);
  const tabs = offered.map(([step, [text]]) => h("a", { href: route("boards", name, ...(step ? [step] : [])), ariaCurrent: step === tab ? "page" : null }, text));
  return [h("p", { className: "crumb" }, link([], "Fleet")), h("h1", {}, name), heading, h("nav", { className: "tabs", ariaLabel: "Tabs" }, tabs), ...content];
}
