// Calls the master's API, with this browser's session.

/**
 * @typedef {Record<string, string>} Labels
 * @typedef {object} Metadata
 * @property {string} name
 * @property {string} uid
 * @property {string} [namespace]
 * @property {Labels} [labels]
 * @property {Labels} [annotations]
 * @property {string} [creationTimestamp]
 * @property {string} [deletionTimestamp]
 * @property {{ kind: string, uid: string, controller?: boolean }[]} [ownerReferences]
 *
 * @typedef {{ metadata: Metadata, cells: Record<string, string>, faults: string[] }} Row An object, as `kubectl get` shows it.
 *
 * @typedef {object} Table
 * @property {{ resourceVersion: string, continue?: string }} metadata
 * @property {{ name: string }[]} columnDefinitions
 * @property {{ cells: string[], faults?: string[], object: { metadata: Metadata } }[]} rows
 */

export const DRUPE = "/apis/drupe.io/v1";
const SESSION = "drupe-session";
export const AS_TABLE = { Accept: "application/json;as=Table;v=v1;g=meta.k8s.io" };
/** How long the master has to answer, in seconds. */
const PATIENCE = 10;

class ApiError extends Error {
  /** @param {number} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Returns the HTTP status of a refusal, or 0 for any other error. @param {unknown} error */
export const codeOf = (error) => (error instanceof ApiError ? error.code : 0);

/** Turns a 404 into `undefined`. @param {unknown} error */
export function ifMissing(error) {
  if (codeOf(error) !== 404) throw error;
  return undefined;
}

// The session is not a cookie, because a browser sends cookies to every port of a host, and with other sites' requests.
export const hasSession = () => localStorage.getItem(SESSION) !== null;

/** @param {string} code The code from a sign-in link. */
export async function signIn(code) {
  /** @type {{ token: string }} */
  const session = await send("POST", "session", { code });
  localStorage.setItem(SESSION, session.token);
}

/** @param {() => void} changed Called when any tab of this browser signs out, or another tab signs in. */
export function onSessionChange(changed) {
  addEventListener("signedout", changed);
  addEventListener("storage", ({ key }) => (key === SESSION || key === null) && changed());
}

export async function signOut() {
  await call("session", { method: "DELETE" }).finally(endSession);
}

function endSession() {
  localStorage.removeItem(SESSION);
  dispatchEvent(new Event("signedout"));
}

/** @param {string} path @param {RequestInit & { patience?: number }} [options] */
export async function call(path, { patience = PATIENCE, ...options } = {}) {
  const [token, late] = [localStorage.getItem(SESSION), new AbortController()];
  const headers = { ...options.headers, Authorization: `Bearer ${token}` };
  // Only the wait for the headers is limited, because a log or a watch has no end.
  const timer = setTimeout(() => late.abort(), patience * 1000);
  const signal = AbortSignal.any([late.signal, options.signal ?? late.signal]);
  const response = await fetch(path, { ...options, headers, signal }).finally(() => clearTimeout(timer)).catch(() => {
    const cause = late.signal.aborted ? `has not answered in ${patience} seconds` : "cannot be reached";
    throw new Error(`The master ${cause}. The boards keep running without it.`);
  });
  if (response.ok) return response;
  // Another tab may have started a new session in the meantime, and that one must be kept.
  if (response.status === 401 && token !== null && token === localStorage.getItem(SESSION)) endSession();
  /** @type {{ message?: string, details?: { causes?: { field?: string, message: string }[] } }} */
  const status = await response.json().catch(() => ({}));
  // A field's last name means more to a person than its whole path.
  const name = (field = "") => field.replace(/^metadata\.(labels|annotations)\.|^(spec|metadata)\.(template\.spec\.)?/, "");
  const causes = status.details?.causes?.map(({ field, message }) => `${name(field)} ${message}`.trim()).join("\n");
  throw new ApiError(response.status, causes || (status.message ?? `The master answered ${response.status}.`));
}

/** Waits longer than the master waits for a board, so that the error names the board. @param {string} path @param {AbortSignal} [signal] */
export const callBoard = (path, signal) => call(path, { signal, patience: 75 });

/** Opens a WebSocket in Kubernetes' channel protocol. A browser can send the token only as a protocol. @param {string} path */
export function openSocket(path) {
  const token = btoa(localStorage.getItem(SESSION) ?? "").replaceAll("=", "").replaceAll("+", "-").replaceAll("/", "_");
  const protocols = ["v5.channel.k8s.io", `base64url.bearer.authorization.k8s.io.${token}`];
  return Object.assign(new WebSocket(location.origin.replace("http", "ws") + path, protocols), { binaryType: "arraybuffer" });
}

/** @param {string} path @param {AbortSignal} [signal] */
export const get = async (path, signal) => (await call(path, { signal })).json();

/** @param {string} method @param {string} path @param {object} [body] */
export function request(method, path, body = {}) {
  const type = method !== "PATCH" ? "json" : Array.isArray(body) ? "json-patch+json" : "merge-patch+json";
  return call(path, { method, headers: { "Content-Type": `application/${type}` }, body: JSON.stringify(body) });
}

/** @param {string} method @param {string} path @param {object} [body] */
export const send = async (method, path, body) => (await request(method, path, body)).json();

/** @param {string} path @param {Record<string, string>} query */
export const withQuery = (path, query) => `${path}?${new URLSearchParams(query)}`;

/** @param {string} name */
export const nodePath = (name) => `/api/v1/nodes/${encodeURIComponent(name)}`;

/** @param {string} plural @param {string} namespace @param {string} [name] */
export function workPath(plural, namespace, name) {
  const steps = ["namespaces", namespace, plural, ...(name ? [name] : [])].map(encodeURIComponent);
  const group = groupOf(plural);
  return `${group ? `/apis/${group}/v1` : "/api/v1"}/${steps.join("/")}`;
}

/** @param {string} plural */
function groupOf(plural) {
  if (["deployments", "daemonsets", "statefulsets", "replicasets", "controllerrevisions"].includes(plural)) return "apps";
  if (["overrides", "tokens", "settings", "upgrades"].includes(plural)) return "drupe.io";
  return ["jobs", "cronjobs"].includes(plural) ? "batch" : plural === "*" ? "*" : "";
}

/**
 * Asks whether the user may do something, so that the page offers only that. The master checks each request all the same.
 * @param {string} verb
 * @param {string} what A resource such as `pods` or `pods/log`.
 * @param {string} [namespace] Without it, the question is about all namespaces.
 * @returns {Promise<boolean>}
 */
export async function may(verb, what, namespace = "") {
  const [resource, subresource = ""] = what.split("/");
  const spec = { resourceAttributes: { verb, group: groupOf(resource), resource, subresource, namespace } };
  return (await send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", { spec })).status.allowed;
}

export const isAdmin = () => may("*", "*");

/** @param {Table} table @returns {Row[]} */
export const rowsOf = ({ columnDefinitions, rows }) =>
  rows.map(({ cells, faults = [], object }) => ({
    faults,
    metadata: object.metadata,
    cells: Object.fromEntries(columnDefinitions.map(({ name }, i) => [name, cells[i] === "<none>" ? "" : cells[i]])),
  }));

/** @param {string} path @param {AbortSignal} [signal] */
export const list = async (path, signal) => rowsOf(await (await call(path, { signal, headers: AS_TABLE })).json());
