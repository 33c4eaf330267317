// Applies a pasted file by the same steps as `drupe apply`, so that the two can take turns.

import { call, codeOf, get, ifMissing, send, withQuery, workPath } from "../api.js";
import { messageOf } from "../text.js";
import { prepareStacks, prune } from "./stack.js";

/** @import { Metadata } from "../api.js" */

/**
 * @typedef {{ apiVersion: string, kind: string, metadata: Metadata & { generation?: number }, [field: string]: any }} Manifest
 * @typedef {{ manifest: Manifest, data: object | null, plural: string, isNamespaced: boolean, affectsPlan: boolean }} Item
 * @typedef {{ text: string, env: string }} File What was pasted, and the .env that goes with it.
 * @typedef {{ line: number | null, message: string }} Note
 * @typedef {Item & { path: string, verb: string, result: Manifest }} Step
 */

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";
/** The kinds that others depend on go first, in this order. */
const FIRST = `Namespace User ServiceAccount ClusterRole Role ClusterRoleBinding RoleBinding Settings PriorityClass LimitRange ResourceQuota
  StorageClass PersistentVolume Secret ConfigMap PersistentVolumeClaim NetworkPolicy Override`.split(/\s+/);

/** @param {Note} note */
const located = ({ line, message }) => (line ? `Line ${line}: ${message}` : message);

/** Writes JSON with sorted keys, as the command line does. @param {unknown} value */
const canonical = (value) =>
  JSON.stringify(value, (_, it) => (it?.constructor === Object ? Object.fromEntries(Object.entries(it).sort(([a], [b]) => (a < b ? -1 : 1))) : it));

/** @param {File} file @param {string | object | null} selector @returns {Promise<{ objects: Item[], warnings: string[] }>} */
async function convert(file, selector) {
  const { objects, errors, warnings } = await send("POST", "api/convert", { ...file, selector });
  if (errors.length > 0) throw new Error(errors.map(located).join("\n"));
  if (objects.length === 0) throw new Error("The file holds no object.");
  return { objects, warnings: warnings.map(located) };
}

/** @param {Item} item */
function pathOf({ manifest: { apiVersion, metadata }, plural, isNamespaced }) {
  const steps = [...(isNamespaced ? ["namespaces", metadata.namespace ?? ""] : []), plural, metadata.name].map(encodeURIComponent);
  return `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}/${steps.join("/")}`;
}

/** Sends one object by server-side apply. @param {Item} item @param {boolean} isDryRun */
async function sendOne(item, isDryRun) {
  const wanted = structuredClone(item.manifest);
  // A file saved from `get` has fields that the master sets, which must not be sent back.
  delete wanted.status;
  for (const name of ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"]) Reflect.deleteProperty(wanted.metadata, name);
  const annotations = (wanted.metadata.annotations ??= {});
  delete annotations[LAST_APPLIED];
  annotations[LAST_APPLIED] = `${canonical(wanted)}\n`.replace(/[&<>]/g, (it) => `\\u00${it.charCodeAt(0).toString(16)}`);
  // The master set rollingUpdate as a default of the old strategy, and these two forbid it.
  for (const it of [wanted.spec?.strategy, wanted.spec?.updateStrategy]) if (["Recreate", "OnDelete"].includes(it?.type)) it.rollingUpdate = null;
  const path = withQuery(pathOf(item), { fieldManager: "drupe", force: "true", ...(isDryRun && { dryRun: "All" }) });
  return call(path, { method: "PATCH", headers: { "Content-Type": "application/apply-patch+yaml" }, body: JSON.stringify(wanted) });
}

/** @param {Manifest | undefined} live @param {Manifest} result */
function verbOf(live, result) {
  const essence = (/** @type {Manifest} */ it) => canonical({ ...it, status: null, metadata: [it.metadata.labels, it.metadata.annotations] });
  return !live ? "New" : essence(live) === essence(result) ? "Unchanged" : "Changes";
}

/**
 * Converts the file, and sends each object as a dry run. It changes nothing.
 * @param {File} file
 * @param {string} namespace For the objects that name none.
 * @param {string} selector The boards for a Compose stack.
 */
export async function check(file, namespace, selector) {
  const { objects, warnings } = await convert(file, selector || null);
  for (const { manifest, isNamespaced } of objects) {
    if (!manifest.metadata?.name) throw new Error(`A ${manifest.kind} has no name. Give it one in metadata.name.`);
    if (isNamespaced) manifest.metadata.namespace ||= namespace;
  }
  const reconvert = async (/** @type {object} */ boards) => (await convert(file, boards)).objects;
  const items = await prepareStacks(objects, { hasSelector: selector !== "", reconvert, canonical, warnings });
  const place = (/** @type {Item} */ { manifest }) => (FIRST.includes(manifest.kind) ? FIRST.indexOf(manifest.kind) : FIRST.length);
  /** @type {Step[]} */
  const steps = [];
  for (const item of items.sort((a, b) => place(a) - place(b))) {
    const [path, title] = [pathOf(item), `${item.manifest.kind} ${item.manifest.metadata.name}`];
    if (steps.some((it) => it.path === path)) throw new Error(`The file defines ${title} twice.`);
    const result = await sendOne(item, true).then((response) => {
      const header = response.headers.get("Warning") ?? "";
      const all = [...header.matchAll(/299 - ("(?:[^"\\]|\\.)*")/g)].map(([, quoted]) => JSON.parse(quoted));
      const isCured = (/** @type {string} */ text) => items.some(({ manifest: it }) => text.includes(`${it.kind} ${it.metadata.name} does not exist`));
      warnings.push(...all.filter((text) => !isCured(text)).map((text) => `${title}: ${text}`));
      return response.json();
    }, (error) => {
      // What is missing may be earlier in the same file, and will then exist in the real run.
      const message = messageOf(error);
      const isLack = codeOf(error) === 404 || message.includes("does not exist");
      if (isLack && steps.some((it) => it.verb === "New" && message.split(/[\s",]+/).includes(it.manifest.metadata.name))) return item.manifest;
      throw new Error(`${title}: ${message}`);
    });
    steps.push({ ...item, path, result, verb: verbOf(await get(path).catch(ifMissing), result) });
  }
  return { steps, warnings };
}

/** @param {Step[]} steps */
export async function apply(steps) {
  for (const [done, step] of steps.entries()) {
    const { kind, metadata: { name, namespace = "" } } = step.manifest;
    await sendOne(step, false).catch((error) => {
      throw new Error(`${kind} ${name}: ${messageOf(error)}\n${done} of the ${steps.length} objects had been applied before it.`);
    });
    if (kind === "DaemonSet") await prune(await get(workPath("daemonsets", namespace, name)));
  }
}
