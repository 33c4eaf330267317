// The page of one workload or pod: its rollout, its logs and its placement.

import { call, get, list, repeat, withQuery, workPath } from "../api.js";
import { badge, button, card, count, field, fill, h, link, messageOf, note, table } from "../dom.js";
import { eventTable, podTable } from "../health.js";

/** @import { Labels, Metadata, Row } from "../api.js" */
/** @import { Context } from "../main.js" */

/**
 * @typedef {{ containers: { name: string }[], initContainers?: { name: string }[] }} PodSpec
 * @typedef {{ metadata: Metadata, spec: PodSpec & { template?: { spec: PodSpec } } }} Work
 *
 * @typedef {object} Progress
 * @property {number} updated
 * @property {number} pending
 * @property {number} failed
 * @property {number} offline
 * @property {boolean} isDone
 * @property {boolean} isHalted
 * @property {boolean} isPaused
 * @property {string[]} notes
 *
 * @typedef {{ nodes: string[], score: number | null, reasons: string[] }} Group
 * @typedef {{ summary: string, advice: string, groups: Group[], node: string | null, reason: string | null }} Why
 */

const NAMES_SHOWN = 6;
const LOG = { tailLines: "200", limitBytes: "262144" };

/** @param {Progress} progress */
function rollout({ updated, pending, failed, offline, isDone, isHalted, isPaused, notes }) {
  /** @type {[import("../dom.js").Tone, number, string][]} */
  const parts = [["good", updated, "updated"], ["warn", pending, "pending"], ["bad", failed, "failed"], ["idle", offline, "offline"]];
  const bar = h("div", { className: "bar", ariaHidden: "true" }, parts.map(([tone, number]) => {
    const part = h("i", { className: tone });
    part.style.flexGrow = String(number);
    return part;
  }));
  const state = isDone ? badge("good", "Rolled out") : isPaused ? badge("idle", "Paused") : isHalted ? badge("bad", "Halted") : badge("warn", "Rolling out");
  return [h("p", { className: "row" }, state, parts.map(([, number, word]) => `${count(number)} ${word}`).join(", ")), bar, ...notes.map((it) => note(it))];
}

/** @param {Why} why @param {string} wanted Part of a board's name. */
function placement({ summary, advice, groups, node, reason }, wanted) {
  const rows = groups.flatMap(({ nodes, score, reasons }) => {
    const names = nodes.filter((name) => name.includes(wanted));
    const boards = h("div", { className: "names" },
      names.slice(0, NAMES_SHOWN).map((name) => link(["boards", name], name)),
      names.length > NAMES_SHOWN && `and ${count(names.length - NAMES_SHOWN)} more`);
    const verdict = score === null ? badge("bad", "Does not fit") : badge("good", score ? `Fits, scores ${score}` : "Fits");
    return names.length > 0 ? [[boards, verdict, h("div", {}, reasons.map((it) => h("div", {}, it)))]] : [];
  });
  return [
    h("p", { className: "advice" }, reason ? `A pod is on ${node}. When it was placed: ${reason}.` : advice),
    note(reason ? `If it were placed now: ${advice}. ${summary}.` : `${summary}.`),
    table(["Boards", "Verdict", "Why"], rows, "No board matches."),
  ];
}

/** Logs are fetched only on request, because the board's connection may be metered. @param {string} namespace */
function logViewer(namespace) {
  const [pod, container, text] = [h("select"), h("select"), h("pre", { tabIndex: 0, hidden: true, ariaLabel: "Log" })];
  const fetchLog = async () => {
    const path = withQuery(`${workPath("pods", namespace, pod.value)}/log`, { container: container.value, ...LOG });
    const log = pod.value ? await call(path).then((response) => response.text()).catch(messageOf) : "There is no pod.";
    [text.textContent, text.hidden] = [log || "The container has printed nothing.", false];
    text.scrollTop = text.scrollHeight;
  };
  /** @param {HTMLSelectElement} select @param {string[]} names */
  const offer = (select, names) => {
    const chosen = select.value;
    fill(select, names.slice(0, 1000).map((name) => h("option", {}, name)));
    if (names.includes(chosen)) select.value = chosen;
  };
  return {
    element: h("div", {}, h("div", { className: "row" }, field("Pod", pod), field("Container", container), button("Show the latest lines", fetchLog)), text),
    /** @param {Row[]} pods @param {PodSpec} spec */
    update(pods, { containers, initContainers = [] }) {
      offer(pod, pods.map(({ metadata }) => metadata.name));
      offer(container, [...containers, ...initContainers].map(({ name }) => name));
    },
  };
}

/** @param {Context} context */
export function workload({ steps: [plural, namespace = "", name = ""], signal, showError }) {
  const [path, isPod, logs] = [workPath(plural, namespace, name), plural === "pods", logViewer(namespace)];
  const [progress, pods, reasons, events] = Array.from({ length: 4 }, () => h("div", {}, note("Loading…")));
  /** @type {Why | undefined} */
  let why;
  const explain = () => why && fill(reasons, placement(why, search.value.trim()));
  const search = h("input", { type: "search", oninput: explain });

  repeat(2, signal, async () => {
    /** @type {Work} */
    const { metadata, spec } = await get(path, signal);
    if (!isPod) fill(progress, rollout(await get(`${path}/rollout`, signal)));
    const own = await list(path, signal);
    const rows = isPod ? own : await list(withQuery(workPath("pods", namespace), { labelSelector: own[0].cells.Selector }), signal);
    fill(pods, podTable(rows, "Node"));
    logs.update(rows, spec.template?.spec ?? spec);
    fill(events, await eventTable(metadata.uid, signal));
  }, showError);
  repeat(5, signal, async () => {
    why = await get(`${path}/placement`, signal);
    explain();
  }, (message) => message && fill(reasons, note(message)));

  const kind = { deployments: "Deployment", daemonsets: "DaemonSet" }[plural] ?? "Pod";
  return [
    h("p", { className: "crumb" }, link(["workloads"], "Workloads"), ` / ${kind} in ${namespace}`),
    h("h1", {}, name),
    ...(isPod ? [] : [card("Rollout", progress)]),
    card(isPod ? "State" : "Pods", pods),
    card("Placement", reasons, h("div", { className: "row" }, field("Find a board", search))),
    card("Logs", logs.element),
    card("Events", events),
  ];
}
