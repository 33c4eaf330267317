// The page of one workload or pod: its rollout board by board, its logs, its history and its placement.

import { get, ifMissing, list, may, send, workPath } from "../api.js";
import { ask, button, rowButton } from "../dialog.js";
import { badge, card, code, empty, facts, field, fill, h, link, note, row, table } from "../dom.js";
import { workloadBadges } from "../health.js";
import { logViewer } from "../parts/logs.js";
import { placement } from "../parts/placement.js";
import { eventTable, podsOf, podTable } from "../parts/pods.js";
import { askPin, fallback, findRevision, goBack, historyTable, pinsOf, revisionsOf, setPin } from "../parts/revisions.js";
import { rolloutView } from "../parts/rollout.js";
import { terminal } from "../parts/terminal.js";
import { repeat } from "../refresh.js";
import { count } from "../text.js";

/** @import { Child } from "../dom.js" */
/** @import { Progress } from "../health.js" */
/** @import { Context } from "../main.js" */
/** @import { Pod } from "../parts/pods.js" */
/** @import { Revision, Work } from "../parts/revisions.js" */

/**
 * @typedef {{ desired?: number, running?: number, succeeded?: number, failed?: number, failedNames?: string[] }} Boards
 * @typedef {{ path: string, plural: string, mayChange: boolean, again: () => void }} Subject
 */

const KINDS = ["Deployment", "DaemonSet", "StatefulSet", "Job", "CronJob", "Pod"];
/** Beyond this many pods, the table gets a filter. */
const FEW_PODS = 10;

/** @param {Subject} subject @param {Work} work @param {Progress} progress @param {Revision[]} revisions */
function steering({ path, plural, again }, work, progress, revisions) {
  const patch = (/** @type {object} */ change) => send("PATCH", path, change).then(again);
  const annotate = (/** @type {string} */ name, /** @type {string | null} */ value) => patch({ metadata: { annotations: { [`drupe.io/${name}`]: value } } });
  const isPaused = Boolean(work.spec.paused) || work.metadata.annotations?.["drupe.io/paused"] === "true";
  const pause = () => (plural === "deployments" ? patch({ spec: { paused: !isPaused } }) : annotate("paused", isPaused ? null : "true"));
  const [{ gate }, earlier] = [progress, fallback(revisions)];
  // A button is kept while it looks the same, so each holds what it acts on as its value.
  return [
    gate && Object.assign(button("Promote", () => annotate("promoted", gate), "primary"), { value: gate }),
    plural !== "statefulsets" && button(isPaused ? "Resume" : "Pause", pause),
    earlier && Object.assign(button("Undo", () => goBack(path, earlier).then(again)), { value: `${earlier.hash} ${earlier.number}` }),
  ];
}

/** @param {Subject} subject @param {Work} work @param {() => Revision[]} revisions */
function pinList({ path, mayChange, again }, work, revisions) {
  const rows = pinsOf(work).map(([selector, revision]) =>
    [code(selector), revision, mayChange && rowButton("Unpin", `Unpin ${selector}`, () => setPin(path, selector).then(again))]);
  return [table(["Boards with", "Revision", ""], rows, "No board is pinned."), mayChange && row(button("Pin boards", () => askPin(path, revisions(), "").then(again)))];
}

/** Shows a Job's or a CronJob's state. @param {Subject} subject @param {string} kind @param {Work & { status?: { boards?: Boards } }} work @param {AbortSignal} signal */
async function runs({ path, mayChange, again }, kind, { metadata, spec, status }, signal) {
  const [[{ cells }], boards, { name, namespace = "" }] = [await list(path, signal), status?.boards ?? null, metadata];
  const jobs = kind === "Job" ? [] : (await list(workPath("jobs", namespace), signal)).filter((it) => it.metadata.ownerReferences?.some(({ uid }) => uid === metadata.uid));
  const summary = { kind, namespace, name, cells, boards, availability: null, rollout: null, lastRun: null };
  const toggle = () => send("PATCH", path, { spec: { suspend: !spec.suspend } }).then(again);
  const { succeeded = 0, running = 0, failed = 0, desired = 0, failedNames = [] } = boards ?? {};
  return [
    row(workloadBadges(summary), h("span", { className: "grow" }), mayChange && !["Complete", "Failed"].includes(cells.Status) && button(spec.suspend ? "Resume" : "Suspend", toggle)),
    facts({
      Schedule: spec.suspend && cells.Schedule,
      "Time zone": cells.Timezone,
      "Last started": cells["Last Schedule"] && `${cells["Last Schedule"]} ago`,
      Duration: cells.Duration,
      Boards: boards && `${count(succeeded)} succeeded, ${count(running)} running and ${count(failed)} failed, of ${count(desired)}`,
      "Failed on": failedNames.length > 0 && h("span", { className: "names" }, failedNames.map((it) => link(["boards", it], it))),
    }),
    jobs.length > 0 && table(["Run", "State", "Duration", "Age"], jobs.reverse().map((job) => [
      link(["jobs", namespace, job.metadata.name], job.metadata.name),
      h("span", {}, workloadBadges({ ...summary, kind: "Job", cells: job.cells, boards: null })),
      job.cells.Duration,
      job.cells.Age,
    ]), ""),
  ];
}

/** @param {Pod} pod */
async function overrule({ namespace, name, cells }) {
  if (!(await ask(`Update ${cells.Node} now?`, ["This overrules its lock or its window, once. The app is stopped, whatever it is doing."], "Update now"))) return;
  await send("PATCH", workPath("pods", namespace, name), { metadata: { annotations: { "drupe.io/overruled": new Date().toISOString() } } });
}

/** @param {Context} context */
export async function workload({ steps: [plural, namespace, name], query, signal, showError, end }) {
  const [path, kind] = [workPath(plural, namespace, name), KINDS.find((it) => `${it.toLowerCase()}s` === plural) ?? "Pod"];
  const [isPod, isPerBoard, rolls] = [kind === "Pod", kind === "DaemonSet", KINDS.indexOf(kind) < KINDS.indexOf("Job")];
  const [maySee, mayChange, mayOverrule, mayReadLogs, mayEnter] = await Promise.all(
    [["get", plural], ["patch", plural], ["patch", "pods"], ["get", "pods/log"], ["create", "pods/exec"]].map(([verb, what]) => may(verb, what, namespace)));
  if (!maySee) return [empty(`You may not see the namespace ${namespace}`, link(["workloads"], "Go to the workloads"))];
  const [state, podList, pins, history, events] = Array.from({ length: 5 }, () => h("div", {}, note("Loading…")));
  const [logs, shell, search] = [logViewer(signal), terminal(signal), h("input", { type: "search", oninput: drawPods })];
  const finder = row(field("Find a pod or its board", search));
  /** @type {{ pods: Pod[], revisions: Revision[] }} */
  const known = { pods: [], revisions: [] };
  let wantedLog = query.get("log");
  finder.hidden = true;

  /** @param {Pod} pod @returns {Child} */
  function revisionCell(pod) {
    const revision = findRevision(known.revisions, pod.revision);
    return revision && (revision === known.revisions[0] ? String(revision.number) : badge("idle", `Still on ${revision.number}`));
  }

  /** @param {Pod} pod @returns {Child} */
  function actions(pod) {
    const pin = () => askPin(path, known.revisions, `kubernetes.io/hostname=${pod.cells.Node}`, findRevision(known.revisions, pod.revision)).then(subject.again);
    const all = [
      mayOverrule && pod.held && rowButton("Update now", `Update ${pod.cells.Node} now`, () => overrule(pod).then(subject.again)),
      mayChange && isPerBoard && pod.cells.Node && rowButton("Pin", `Pin ${pod.cells.Node}`, pin),
    ];
    return all.some(Boolean) && h("span", { className: "actions" }, all);
  }

  function drawPods() {
    const word = search.value.trim().toLowerCase();
    const found = known.pods.filter((pod) => pod.name.includes(word) || pod.cells.Node.includes(word));
    finder.hidden = known.pods.length <= FEW_PODS && !word;
    fill(podList, podTable(found, { Board: ({ cells }) => cells.Node && link(["boards", cells.Node], cells.Node), Revision: revisionCell, "": actions }));
  }

  async function refresh() {
    /** @type {Work | undefined} */
    const work = await get(path, signal).catch(ifMissing);
    if (!work) return end(empty(`The ${kind} ${name} was not found`, "It may have been deleted. ", link(["workloads"], "Go to the workloads")));
    if (rolls) {
      /** @type {[Progress, Revision[]]} */
      const [progress, revisions] = await Promise.all([get(`${path}/rollout`, signal), revisionsOf(plural, work, signal)]);
      known.revisions = revisions;
      fill(state, rolloutView(progress, mayChange ? steering(subject, work, progress, revisions) : []));
      fill(history, historyTable(revisions, mayChange && ((revision) => goBack(path, revision).then(subject.again))));
      fill(pins, pinList(subject, work, () => known.revisions));
    } else if (!isPod) {
      fill(state, await runs(subject, kind, work, signal));
    }
    known.pods = await podsOf(kind, namespace, name, signal);
    drawPods();
    logs.update(known.pods);
    if (isPod) shell.update(known.pods);
    if (wantedLog && mayReadLogs) logs.show(wantedLog, query.has("previous"));
    wantedLog = null;
    fill(events, await eventTable(work.metadata.uid, signal));
  }

  /** @type {Subject} */
  const subject = { path, plural, mayChange, again: repeat(2, signal, refresh, showError) };
  return [
    h("p", { className: "crumb" }, link(["workloads"], "Workloads"), ` / ${kind} in ${namespace}`),
    h("h1", {}, name),
    !isPod && card(rolls ? "Rollout" : "State", state),
    card(isPod ? "State" : "Pods", finder, podList),
    mayReadLogs && card("Logs", logs.element),
    isPod && mayEnter && card("Terminal", shell.element),
    rolls && card("History", history),
    isPerBoard && card("Pins", pins),
    placement(path, signal),
    card("Events", events),
  ];
}
