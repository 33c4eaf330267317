// Adapts a Compose stack to what the master already has. It mirrors master/src/manifests/stack.rs, and a test compares the two.

import { get, ifMissing, send, withQuery, workPath } from "../api.js";

/** @import { Item, Manifest } from "./apply.js" */

/**
 * @typedef {object} Means
 * @property {boolean} hasSelector Whether the user has chosen the boards.
 * @property {(selector: object) => Promise<Item[]>} reconvert Converts the file again, for these boards.
 * @property {(value: unknown) => string} canonical
 * @property {string[]} warnings
 */

const [STACK, ALIAS, NAME_KEY, OVERRIDDEN] = ["stack", "alias", "name-key", "overridden-selector"].map((name) => `drupe.io/${name}`);

/** @param {Manifest} object */
const stackOf = ({ metadata }) => metadata.labels?.[STACK];

/** @param {Uint8Array} bytes */
const hex = (bytes) => [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** @param {string} plural @param {Manifest} set @param {string} labelSelector @returns {Promise<Manifest[]>} */
const beside = async (plural, set, labelSelector) => (await get(withQuery(workPath(plural, set.metadata.namespace ?? ""), { labelSelector }))).items;

/** @param {object} value @param {string} old @param {string} fresh */
const renamed = (value, old, fresh) => JSON.parse(JSON.stringify(value), (_, it) => (it === old ? fresh : it));

/** Returns the selector that a user chose, without the labels that the stack's platform implies. @param {Manifest} set */
function selectorOf({ spec: { template: { spec } } }) {
  const { "kubernetes.io/arch": platform, ...matchLabels } = spec.nodeSelector ?? {};
  if (platform) delete matchLabels.arch;
  /** @type {{ matchExpressions?: object[] }[]} */
  const terms = spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [];
  return { matchLabels, matchExpressions: terms.flatMap((it) => it.matchExpressions ?? []) };
}

/** Leaving out the selector must not spread a stack to every board. @param {Item} item @param {Means} means */
async function keepSelector(item, { hasSelector, reconvert, canonical, warnings }) {
  const { name, namespace = "" } = item.manifest.metadata;
  const live = await get(workPath("daemonsets", namespace, name)).catch(ifMissing);
  if (hasSelector || !live || canonical(selectorOf(live)) === canonical(selectorOf(item.manifest))) return;
  const kept = (await reconvert(selectorOf(live))).find(({ manifest }) => manifest.kind === "DaemonSet" && manifest.metadata.name === name);
  // The annotation holds the file's own selector. If that has been edited, it wins.
  const own = kept?.manifest.metadata.annotations?.[OVERRIDDEN];
  if (!kept || own === undefined || (own && own !== live.metadata.annotations?.[OVERRIDDEN])) return;
  item.manifest = { ...kept.manifest, metadata: { ...kept.manifest.metadata, namespace } };
  warnings.push(`${name} stays on the boards that it has now. To change that, fill in Boards.`);
}

/** A volume's claim has two possible names. Using the one that exists keeps the data. @param {Manifest} set @param {Item[]} claims */
async function reuseClaims(set, claims) {
  const [live, spec] = [claims.length > 0 ? await beside("persistentvolumeclaims", set, "") : [], set.spec.template.spec];
  return claims.filter(({ manifest: { metadata: own } }) => {
    const same = live.find(({ metadata: it }) => it.annotations?.[ALIAS] === own.name || own.annotations?.[ALIAS] === it.name);
    if (!same || live.some(({ metadata }) => metadata.name === own.name)) return false;
    spec.volumes &&= renamed(spec.volumes, own.name, same.metadata.name);
    return true;
  });
}

/** Adds a hash of each Secret to its name, so that a changed value is a new revision. @param {Manifest} set @param {Item[]} secrets @param {Means} means */
async function hashSecrets(set, secrets, { canonical }) {
  const { template } = set.spec;
  const used = secrets.filter(({ manifest: { metadata } }) => !metadata.annotations?.[NAME_KEY] && JSON.stringify(template.spec).includes(`"${metadata.name}"`));
  if (used.length === 0) return;
  const known = (await beside("secrets", set, `${STACK}=${stackOf(set)}`)).map(({ metadata }) => metadata.annotations?.[NAME_KEY]).find(Boolean);
  const [text, encoder] = [known ?? hex(crypto.getRandomValues(new Uint8Array(16))), new TextEncoder()];
  const key = await crypto.subtle.importKey("raw", encoder.encode(text), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  for (const { manifest: { metadata }, data } of used) {
    const name = `${metadata.name}-${hex(new Uint8Array(await crypto.subtle.sign("HMAC", key, encoder.encode(canonical(data))), 0, 4))}`;
    template.spec = renamed(template.spec, metadata.name, name);
    Object.assign(metadata, { name, annotations: { ...metadata.annotations, [NAME_KEY]: text } });
  }
}

/** Returns the items to apply. @param {Item[]} items @param {Means} means */
export async function prepareStacks(items, means) {
  if (means.hasSelector && !items.some(({ manifest }) => stackOf(manifest))) {
    throw new Error("Boards is only for Compose files. Give a manifest a nodeSelector of its own.");
  }
  for (const item of items.filter(({ manifest }) => manifest.kind === "DaemonSet" && stackOf(manifest))) {
    const parts = (/** @type {string} */ kind) => items.filter(({ manifest }) => manifest.kind === kind && stackOf(manifest) === stackOf(item.manifest));
    await keepSelector(item, means);
    await hashSecrets(item.manifest, parts("Secret"), means);
    const reused = await reuseClaims(item.manifest, parts("PersistentVolumeClaim"));
    items = items.filter((it) => !reused.includes(it));
  }
  return items;
}

/** Deletes a stack's Secrets that no revision or pod uses any more. @param {Manifest} set */
export async function prune(set) {
  if (!stackOf(set)) return;
  let unused = await beside("secrets", set, `${STACK}=${stackOf(set)}`);
  const selector = Object.entries(set.spec.selector.matchLabels ?? {}).map((pair) => pair.join("=")).join();
  for (const plural of ["controllerrevisions", "pods"]) {
    const users = unused.length > 0 ? (await beside(plural, set, selector)).filter(({ metadata }) => !metadata.deletionTimestamp) : [];
    const text = JSON.stringify([set.spec, users]);
    unused = unused.filter(({ metadata }) => !text.includes(metadata.name));
  }
  for (const { metadata } of unused) await send("DELETE", workPath("secrets", metadata.namespace ?? "", metadata.name)).catch(ifMissing);
}
