// The page of one board: its attributes, its health and its pods.

import { get, list, nodePath, repeat, send, withQuery, workPath } from "../api.js";
import { chart } from "../chart.js";
import { ask, attempt, badge, button, card, code, field, fill, h, link, note, table } from "../dom.js";
import { eventTable, HEALTH, nodeTone, podTable } from "../health.js";

/** @import { Labels, Metadata } from "../api.js" */
/** @import { Context } from "../main.js" */

/**
 * @typedef {object} Board
 * @property {Metadata} metadata
 * @property {{ unschedulable?: boolean, taints?: { key: string, value?: string, effect: string }[] }} spec
 * @property {object} status
 * @property {Record<string, Labels | undefined>} [status.attributes]
 * @property {Labels} [status.nodeInfo]
 * @property {{ type: string, status: string, message?: string }[]} [status.conditions]
 *
 * @typedef {{ full?: number, values?: number[] }} Series
 * @typedef {{ stepSeconds: number, cpuMillis?: Series, memoryMib?: Series, diskMib?: Series, celsius?: Series }} History
 *
 * @typedef {{ metadata: Metadata, spec: { volumes?: { emptyDir?: object }[] }, status: { phase?: string } }} Pod
 */

const MAX_READINGS = 1000;
const SOURCES = { operator: "Set by an operator", declared: "Declared by the board", detected: "Detected" };

/** @param {number} mib */
const size = (mib) => (mib < 1024 ? `${mib} MiB` : `${(mib / 1024).toFixed(1)} GiB`);

/** @param {History} history */
function charts({ stepSeconds, cpuMillis = {}, memoryMib = {}, diskMib = {}, celsius = {} }) {
  for (const { values } of [cpuMillis, memoryMib, diskMib, celsius]) values?.splice(0, values.length - MAX_READINGS);
  const cores = (cpuMillis.full ?? 1000) / 1000;
  const minutes = Math.max(1, Math.round(((memoryMib.values?.length ?? 0) * stepSeconds) / 60));
  const amount = (/** @type {string} */ title, /** @type {Series} */ { values = [], full = 0 }) =>
    chart(title, values, full, size, `of ${size(full)}`);
  return [
    h("div", { className: "charts" },
      chart("Processor", cpuMillis.values ?? [], cores * 1000, (it) => `${Math.round(it / cores / 10)}%`, `of ${cores} ${cores === 1 ? "core" : "cores"}`),
      amount("Memory", memoryMib),
      amount("Disk", diskMib),
      chart("Temperature", celsius.values ?? [], 100, (it) => `${it} °C`, "hot from 80 °C")),
    note(`The last ${minutes === 1 ? "minute" : `${minutes} minutes`}. The board sends this only while the page is in view.`),
  ];
}

/** @param {string} name */
const podsOn = (name) => withQuery("/api/v1/pods", { fieldSelector: `spec.nodeName=${name}` });

/** @param {string} name */
async function drain(name) {
  const owner = (/** @type {Pod} */ pod) => pod.metadata.ownerReferences?.find((it) => it.controller)?.kind;
  const leaving = async () => {
    /** @type {{ items: Pod[] }} */
    const { items } = await get(podsOn(name));
    return items.filter((pod) => owner(pod) !== "DaemonSet");
  };
  const pods = await leaving();
  const losses = pods.filter(({ status }) => status.phase !== "Succeeded" && status.phase !== "Failed").flatMap((pod) => [
    ...(owner(pod) ? [] : [`${pod.metadata.name} has no workload, so nothing will replace it.`]),
    ...(pod.spec.volumes?.some((it) => it.emptyDir) ? [`${pod.metadata.name} loses the files in its emptyDir.`] : []),
  ]);
  const plan = `The board is cordoned, and its pods are evicted: ${pods.length} in all. The pods of DaemonSets stay, and so does the data of volume claims.`;
  if (!(await ask(`Drain ${name}?`, [plan, ...losses], "Drain"))) return;
  await send("PATCH", nodePath(name), { spec: { unschedulable: true } });
  for (const { metadata } of pods) {
    await send("POST", `${workPath("pods", metadata.namespace ?? "", metadata.name)}/eviction`).catch((error) => {
      if (error.code !== 404) throw error;
    });
  }
}

/** @param {Board} node @param {(labels: Record<string, null>) => Promise<unknown>} relabel */
function attributeTable({ metadata, status: { attributes = {} } }, relabel) {
  const rows = Object.entries(metadata.labels ?? {}).map(([key, value]) => {
    const [source, words] = Object.entries(SOURCES).find(([it]) => Object.hasOwn(attributes[it] ?? {}, key)) ?? [];
    const remove = source === "operator" && button("Remove", () => relabel({ [key]: null }), "quiet");
    if (remove) remove.ariaLabel = `Remove the label ${key}`;
    return [code(`${key}=${value}`), words ?? "Set by the master", remove];
  });
  return table(["Attribute", "From", ""], rows, "None.");
}

/** @param {Board} node */
function conditionTable({ status: { conditions = [] } }) {
  const rows = conditions.filter(({ type }) => type !== "Traffic").map(({ type, status, message }) => {
    const isWell = (status === "True") === (type === "Ready");
    const tone = type === "Ready" ? (isWell ? "good" : "bad") : status === "Unknown" ? "idle" : isWell ? "good" : "warn";
    return [type, badge(tone, { True: "Yes", False: "No" }[status] ?? "Unknown"), message];
  });
  return table(["Condition", "Status", ""], rows, "The board has reported none.");
}

/** @param {Context} context */
export function board({ steps: [, name = ""], signal, showError }) {
  const path = nodePath(name);
  const [heading, usage, pods, attributes, conditions, about, events] = Array.from({ length: 7 }, () => h("div"));
  heading.className = "row";
  const change = (/** @type {object} */ patch) => send("PATCH", path, patch).then(refresh);
  const relabel = (/** @type {Record<string, string | null>} */ labels) => change({ metadata: { labels } });

  async function refresh() {
    /** @type {[Board, import("../api.js").Row[]]} */
    const [node, [row]] = await Promise.all([get(path, signal), list(path, signal)]);
    const { nodeInfo: info = {}, conditions: all = [] } = node.status;
    const isCordoned = node.spec.unschedulable;
    fill(heading,
      badge(nodeTone(row), HEALTH[nodeTone(row)]),
      h("span", { className: "grow" }, row.cells.Status.includes("Replacement") && link(["add"], "A new board asks to replace it")),
      button(isCordoned ? "Uncordon" : "Cordon", () => change({ spec: { unschedulable: !isCordoned } })),
      button("Drain", () => drain(name).then(refresh)));
    const facts = {
      Roles: row.cells.Roles,
      Taints: node.spec.taints?.map((it) => `${it.key}${it.value ? `=${it.value}` : ""}:${it.effect}`).join(", "),
      Addresses: [row.cells["Internal-IP"], row.cells["External-IP"]].filter(Boolean).join(", "),
      Agent: info.kubeletVersion,
      System: info.osImage,
      Kernel: info.kernelVersion,
      Runtime: info.containerRuntimeVersion,
      Traffic: all.find(({ type }) => type === "Traffic")?.message,
    };
    fill(about, h("dl", {}, Object.entries(facts).flatMap(([term, text]) => (text ? [h("dt", {}, term), h("dd", {}, text)] : []))));
    fill(attributes, attributeTable(node, relabel));
    fill(conditions, conditionTable(node));
    fill(pods, podTable(await list(podsOn(name), signal), "Namespace"));
    fill(events, await eventTable(node.metadata.uid, signal));
  }

  const label = h("input", { required: true, pattern: "[^=]+=.*", placeholder: "site=barn", title: "KEY=VALUE" });
  const onsubmit = attempt(async () => {
    const [key, ...value] = label.value.trim().split("=");
    await relabel({ [key]: value.join("=") });
    label.value = "";
  });
  const form = h("form", { className: "row", onsubmit }, field("Set a label", label), h("button", {}, "Set"));

  repeat(2, signal, refresh, showError);
  const explain = (/** @type {string} */ message) => message && fill(usage, note(`No readings: ${message}.`));
  repeat(20, signal, async () => fill(usage, charts(await get(`${path}/history`, signal))), explain);
  return [
    h("p", { className: "crumb" }, link([], "Fleet")),
    h("h1", {}, name),
    heading,
    usage,
    card("Pods", pods),
    h("div", { className: "columns" }, card("Attributes", attributes, form), h("div", {}, card("System", about), card("Conditions", conditions))),
    card("Events", events),
  ];
}
