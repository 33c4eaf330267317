// The page that deploys a pasted file, after it has shown the plan.

import { list, may } from "../api.js";
import { attempt, button, submit } from "../dialog.js";
import { badge, card, choice, empty, field, fill, h, link, note, prose, route, row, table } from "../dom.js";
import { apply, check } from "../parts/apply.js";
import { planOf, planView } from "../parts/plan.js";
import { messageOf } from "../text.js";

/** @import { Step } from "../parts/apply.js" */

const MAX_BYTES = 512 * 1024;
const HAVE_PAGES = ["deployments", "daemonsets", "statefulsets", "jobs", "cronjobs", "pods"];

/** @param {Step[]} steps */
const objectTable = (steps) =>
  table(["Object", "Kind", "Namespace", "Plan"], steps.map(({ manifest: { kind, metadata }, verb }) =>
    [metadata.name, kind, metadata.namespace, badge(verb === "Unchanged" ? "idle" : "warn", verb)]), "");

/** Applies the steps, and goes to the workload if there is just one. @param {Step[]} steps @param {AbortSignal} signal */
async function commit(steps, signal) {
  await apply(steps);
  const [first, second] = steps.filter(({ plural }) => HAVE_PAGES.includes(plural));
  const { namespace = "", name = "" } = first?.manifest.metadata ?? {};
  if (!signal.aborted) location.hash = first && !second ? route(first.plural, namespace, name) : route("workloads");
}

/** @param {import("../main.js").Context} context */
export async function deploy({ signal }) {
  const all = (await list("/api/v1/namespaces", signal)).map(({ metadata }) => metadata.name);
  const allowed = (await may("patch", "daemonsets")) ? all : [];
  if (allowed !== all) for (const name of all) if (await may("patch", "daemonsets", name)) allowed.push(name);
  if (allowed.length === 0) return [empty("You may not deploy", "That needs the role editor in a namespace. ", link(["workloads"], "Go to the workloads"))];

  const text = h("textarea", { required: true, rows: 14, spellcheck: false, autocapitalize: "off", placeholder: "name: farm\nservices:\n  sensor:\n    image: example/sensor:1.2" });
  const env = h("textarea", { rows: 4, spellcheck: false, autocapitalize: "off", ariaLabel: "The .env file", placeholder: "API_KEY=…" });
  const [namespace, boards, result] = [choice(allowed.map((name) => [name, name])), h("input", { placeholder: "site=barn" }), h("div", { role: "status", tabIndex: -1 })];
  if (allowed.includes("default")) namespace.value = "default";
  // A plan is good only for the text that it was made from.
  let edits = 0;
  const oninput = () => ((edits += 1), result.replaceChildren());

  async function review() {
    if (new Blob([text.value, env.value]).size > MAX_BYTES) throw new Error(`The file is over ${MAX_BYTES / 1024} KiB. Use \`drupe apply -f FILE\`.`);
    const { steps, warnings } = await check({ text: text.value, env: env.value }, namespace.value, boards.value.trim());
    const plan = await planOf({ objects: steps.filter((it) => it.affectsPlan).map((it) => it.result) });
    return card("The plan",
      warnings.map((it) => h("p", { className: "warning" }, prose(it))),
      objectTable(steps), h("h3", {}, "Pods"), planView(plan),
      row(button("Deploy", () => commit(steps, signal), "primary"), h("small", {}, "Nothing has changed yet.")));
  }

  const onsubmit = attempt(async () => {
    const before = edits;
    fill(result, note("Planning…"));
    const content = await review().catch((error) => card("The file cannot be deployed", h("p", { className: "warning" }, prose(messageOf(error)))));
    if (edits !== before) return;
    result.replaceChildren(content);
    result.focus();
  });
  const form = h("form", { className: "card", onsubmit, oninput },
    h("label", { className: "field wide" }, h("span", {}, "A manifest or a Compose file"), text),
    h("details", {}, h("summary", {}, "Variables, for a Compose file"), h("div", { className: "field wide" }, env),
      note("Paste the .env that is beside the file. Its values go into a Secret.")),
    row(field("Namespace", namespace), field("Boards, for a Compose file", boards), submit("Show the plan")));
  return [h("p", { className: "crumb" }, link(["workloads"], "Workloads")), h("h1", {}, "Deploy"), form, result];
}
