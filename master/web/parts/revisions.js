// A workload's revisions: its history, going back to one, and pinning boards to one.

import { get, send, withQuery, workPath } from "../api.js";
import { ask, rowButton } from "../dialog.js";
import { badge, choice, code, field, h, row, table } from "../dom.js";
import { when } from "../text.js";

/** @import { Labels, Metadata } from "../api.js" */

/**
 * @typedef {{ metadata?: { labels?: Labels }, spec: { containers: { image: string }[] } }} Template
 * @typedef {{ metadata: Metadata, spec: { selector?: { matchLabels?: Labels }, paused?: boolean, suspend?: boolean } }} Work
 * @typedef {{ number: number, hash: string, metadata: Metadata, template: Template }} Revision
 */

const PINS = "drupe.io/pins";

/** Returns the revisions, the newest first. @param {string} plural @param {Work} work @param {AbortSignal} signal @returns {Promise<Revision[]>} */
export async function revisionsOf(plural, { metadata: { namespace = "", uid }, spec }, signal) {
  const labelSelector = Object.entries(spec.selector?.matchLabels ?? {}).map((pair) => pair.join("=")).join();
  const path = workPath(plural === "deployments" ? "replicasets" : "controllerrevisions", namespace);
  /** @type {{ items: { metadata: Metadata, revision?: number, spec: { template: Template }, data?: { spec: { template: Template } } }[] }} */
  const { items } = await get(withQuery(path, { labelSelector }), signal);
  return items.filter(({ metadata }) => metadata.ownerReferences?.some((it) => it.uid === uid)).map(({ metadata, revision, spec, data }) => ({
    metadata,
    number: revision ?? Number(metadata.annotations?.["deployment.kubernetes.io/revision"]),
    hash: metadata.labels?.["pod-template-hash"] ?? metadata.labels?.["controller-revision-hash"] ?? "",
    template: data?.spec.template ?? spec.template,
  })).sort((a, b) => b.number - a.number);
}

/** A pod's hash has a suffix if its board has values of its own. @param {Revision[]} revisions @param {string} hash */
export const findRevision = (revisions, hash) => revisions.find((it) => it.hash === hash.split(".")[0]);

/** @param {Revision} revision */
const outcomeOf = ({ metadata }) => metadata.annotations?.["drupe.io/outcome"];

/** @param {Revision} revision */
const imagesOf = ({ template }) => template.spec.containers.map(({ image }) => image).join(", ");

/** The revision that Undo goes to: the last that worked, or else the one before. @param {Revision[]} revisions */
export const fallback = (revisions) => revisions.slice(1).find((it) => outcomeOf(it) === "worked") ?? revisions.at(1);

/** @param {string} path The workload's. @param {Revision} revision */
export async function goBack(path, revision) {
  if (!(await ask(`Go back to revision ${revision.number}?`, [`It runs ${imagesOf(revision)}, and is rolled out like any other change.`], "Go back"))) return;
  const value = structuredClone(revision.template);
  // The master added these two to its copy of the template.
  Reflect.deleteProperty(value, "$patch");
  delete value.metadata?.labels?.["pod-template-hash"];
  await send("PATCH", path, [{ op: "replace", path: "/spec/template", value }]);
}

/** @param {Revision[]} revisions @param {((revision: Revision) => Promise<unknown>) | false} choose */
export function historyTable(revisions, choose) {
  const rows = revisions.map((it, i) => [
    `Revision ${it.number}`,
    outcomeOf(it) === "worked" ? badge("good", "Worked") : outcomeOf(it) === "failed" ? badge("bad", "Failed") : badge("idle", "Not proven"),
    code(imagesOf(it)),
    when(it.metadata.annotations?.["drupe.io/changed"] ?? it.metadata.creationTimestamp ?? ""),
    it.metadata.annotations?.["drupe.io/author"],
    i === 0 ? h("small", {}, "Current") : choose && rowButton("Go back", `Go back to revision ${it.number}`, () => choose(it)),
  ]);
  return table(["Revision", "Outcome", "Images", "Made", "By", ""], rows, "There is none yet.");
}

/** Returns each pin's selector and revision. @param {Work} work */
export const pinsOf = ({ metadata }) =>
  (metadata.annotations?.[PINS] ?? "").split(";").filter((pin) => pin.trim()).map((pin) => pin.split("@").map((part) => part.trim()));

/** Pins the boards to a revision, or unpins them without one. @param {string} path @param {string} selector @param {string} [revision] */
export async function setPin(path, selector, revision) {
  const others = pinsOf(await get(path)).filter(([it]) => it !== selector);
  const pins = [...(revision ? [[selector, revision]] : []), ...others].map((pin) => pin.join("@")).join("; ");
  await send("PATCH", path, { metadata: { annotations: { [PINS]: pins || null } } });
}

/** @param {string} path @param {Revision[]} revisions @param {string} selector @param {Revision} [running] */
export async function askPin(path, revisions, selector, running = revisions[0]) {
  const boards = h("input", { required: true, value: selector, placeholder: "site=barn", pattern: "[^;@]+", title: "A label selector, such as site=barn" });
  const revision = choice(revisions.map((it) => [String(it.number), `${it.number}: ${imagesOf(it)}`]));
  revision.value = String(running.number);
  const content = ["These boards stay on this revision until you unpin them.", row(field("Boards with", boards), field("Revision", revision))];
  if (await ask("Pin boards", content, "Pin")) await setPin(path, boards.value.trim(), revision.value);
}
