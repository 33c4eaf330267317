// The page that lists the workloads of every namespace that the user may see.

import { list, repeat } from "../api.js";
import { badge, code, empty, field, fill, h, link, note, table } from "../dom.js";
import { podTone } from "../health.js";

/** @import { Row } from "../api.js" */
/** @import { Context } from "../main.js" */

/** @param {string} kind @param {Row} row */
function entry(kind, row) {
  const [{ name, namespace = "" }, cells] = [row.metadata, row.cells];
  const [ready, wanted] = kind === "DaemonSet" ? [cells.Ready, cells.Desired] : cells.Ready.split("/");
  const tone = kind === "Pod" ? podTone(row) : wanted === "0" ? "idle" : ready === wanted ? "good" : ready === "0" ? "bad" : "warn";
  const state = badge(tone, kind === "Pod" ? cells.Status : `${ready} of ${wanted} ready`);
  return {
    words: `${namespace}/${name}`,
    cells: [link([`${kind.toLowerCase()}s`, namespace, name], name), state, kind, namespace, cells.Images, cells.Age],
  };
}

/** @param {Context} context */
export function workloads({ signal, showError }) {
  /** @type {[string, Row][] | undefined} */
  let all;
  const content = h("div", {}, note("Loading…"));
  const filter = h("input", { type: "search", oninput: draw });

  function draw() {
    if (!all) return;
    const rows = all.map(([kind, row]) => entry(kind, row)).filter(({ words }) => words.includes(filter.value.trim()));
    const columns = ["Name", "State", "Kind", "Namespace", "Images", "Age"];
    fill(content, all.length === 0
      ? empty("Nothing runs yet", "Deploy a manifest or a Compose file with ", code("drupe apply -f FILE"), ".")
      : h("div", { className: "card" }, table(columns, rows.map(({ cells }) => cells), "No workload matches.")));
  }

  const sources = { Deployment: "/apis/apps/v1/deployments", DaemonSet: "/apis/apps/v1/daemonsets", Pod: "/api/v1/pods?fieldSelector=metadata.controllerKind%3D" };
  repeat(3, signal, async () => {
    const lists = Object.entries(sources).map(async ([kind, path]) =>
      (await list(path, signal)).map((row) => /** @type {[string, Row]} */ ([kind, row])));
    all = (await Promise.all(lists)).flat();
    draw();
  }, showError);
  return [h("h1", {}, "Workloads"), h("div", { className: "row" }, field("Filter by name or namespace", filter)), content];
}
