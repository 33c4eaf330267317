// The page that lists the workloads of every namespace that the user may see, with those in trouble first.

import { get, list, may } from "../api.js";
import { code, empty, field, fill, h, link, MAX_ROWS, note, route, row, table } from "../dom.js";
import { rank, stepsOf, workloadBadges, workloadTone } from "../health.js";
import { repeat } from "../refresh.js";
import { count } from "../text.js";

/** @import { Overview, Summary } from "../health.js" */
/** @import { Context } from "../main.js" */

/** @param {Summary} it */
const entry = (it) =>
  [link(stepsOf(it), it.name), h("span", { className: "badges" }, workloadBadges(it)), it.kind, it.namespace, it.cells.Images, it.cells.Age];

/** @param {AbortSignal} signal */
async function mayDeploy(signal) {
  if (await may("patch", "daemonsets")) return true;
  for (const { metadata } of await list("/api/v1/namespaces", signal)) if (await may("patch", "daemonsets", metadata.name)) return true;
  return false;
}

/** @param {Context} context */
export async function workloads({ signal, showError }) {
  const [seesAll, canDeploy] = await Promise.all([may("list", "pods"), mayDeploy(signal)]);
  /** @type {Summary[] | undefined} */
  let all;
  const content = h("div", {}, note("Loading…"));
  const unlisted = h("div", {});
  const filter = h("input", { type: "search", oninput: draw });

  function draw() {
    if (!all) return;
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = all.filter((it) => words.every((word) => `${it.kind} ${it.namespace}/${it.name}`.toLowerCase().includes(word)));
    const columns = ["Name", "State", "Kind", "Namespace", "Images", "Age"];
    fill(content, all.length === 0
      ? empty("Nothing runs yet", canDeploy && [link(["deploy"], "Paste a manifest or a Compose file"), ", or run ", code("drupe apply -f FILE"), "."])
      : h("div", { className: "card" }, table(columns, found.slice(0, MAX_ROWS).map(entry), "No workload matches.", found.length)));
  }

  repeat(3, signal, async () => {
    /** @type {Overview} */
    const { workloads, morePods } = await get("api/overview", signal);
    fill(unlisted, morePods > 0 && note(`Pods without a workload that are not listed: ${count(morePods)}. To see them all, run `, code("drupe get pods -A"), "."));
    const order = (/** @type {Summary} */ it) => Math.min(rank(workloadTone(it)), rank("good"));
    all = workloads.filter(({ kind }) => kind !== "Upgrade").sort((a, b) => order(a) - order(b));
    draw();
  }, showError);
  return [
    h("h1", {}, "Workloads"),
    row(field("Filter by name, kind or namespace", filter), canDeploy && h("a", { className: "button primary last", href: route("deploy") }, "Deploy a file")),
    content,
    unlisted,
    !seesAll && note("This shows only the namespaces that you may see."),
  ];
}
