// Calls the master's API, with this browser's session.

import { messageOf } from "./dom.js";

/**
 * @typedef {Record<string, string>} Labels
 * @typedef {object} Metadata
 * @property {string} name
 * @property {string} uid
 * @property {string} [namespace]
 * @property {Labels} [labels]
 * @property {{ kind: string, controller?: boolean }[]} [ownerReferences]
 *
 * @typedef {{ metadata: Metadata, cells: Record<string, string>, faults: string[] }} Row An object, as `kubectl get` shows it.
 *
 * @typedef {object} Table
 * @property {{ resourceVersion: string }} metadata
 * @property {{ name: string }[]} columnDefinitions
 * @property {{ cells: string[], faults?: string[], object: { metadata: Metadata } }[]} rows
 */

export const DRUPE = "/apis/drupe.io/v1";
const SESSION = "drupe-session";
const AS_TABLE = { Accept: "application/json;as=Table;v=v1;g=meta.k8s.io" };

class ApiError extends Error {
  /** @param {number} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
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

/** @param {string} path @param {RequestInit} [options] */
export async function call(path, options = {}) {
  const token = localStorage.getItem(SESSION);
  const headers = { ...options.headers, Authorization: `Bearer ${token}` };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The master cannot be reached. The boards keep running without it.");
  });
  if (response.ok) return response;
  // Another tab may have started a new session in the meantime, and that one must be kept.
  if (response.status === 401 && token !== null && token === localStorage.getItem(SESSION)) endSession();
  const status = await response.json().catch(() => ({}));
  throw new ApiError(response.status, status.message ?? `The master answered ${response.status}.`);
}

/** @param {string} path @param {AbortSignal} [signal] */
export const get = async (path, signal) => (await call(path, { signal })).json();

/** @param {string} method @param {string} path @param {object} [body] */
export function request(method, path, body = {}) {
  const type = method === "PATCH" ? "application/merge-patch+json" : "application/json";
  return call(path, { method, headers: { "Content-Type": type }, body: JSON.stringify(body) });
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
  return `${plural === "pods" ? "/api/v1" : "/apis/apps/v1"}/${steps.join("/")}`;
}

/** @param {Table} table @returns {Row[]} */
const rowsOf = ({ columnDefinitions, rows }) =>
  rows.map(({ cells, faults = [], object }) => ({
    faults,
    metadata: object.metadata,
    cells: Object.fromEntries(columnDefinitions.map(({ name }, i) => [name, cells[i] === "<none>" ? "" : cells[i]])),
  }));

/** @param {string} path @param {AbortSignal} [signal] */
export const list = async (path, signal) => rowsOf(await (await call(path, { signal, headers: AS_TABLE })).json());

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @param {AbortSignal} signal */
async function visibility(signal) {
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Repeats the work while the page is open and visible. The slower the work, the longer the pause.
 * @param {number} seconds
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {(message: string) => void} showError Called with the error, or with an empty message on success.
 */
export async function repeat(seconds, signal, work, showError) {
  while (!signal.aborted) {
    const start = performance.now();
    const message = await work().then(() => "", messageOf);
    if (!signal.aborted) showError(message);
    await sleep(Math.max(seconds * 1000, Math.min(10 * (performance.now() - start), 30_000)));
    await visibility(signal);
  }
}

/**
 * Lists and watches `path` until the signal aborts, and calls `changed` with the current rows by name.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(rows: Map<string, Row>) => void} changed
 * @param {(message: string) => void} showError
 */
export async function follow(path, signal, changed, showError) {
  while (!signal.aborted) {
    // A browser has only six connections for all its tabs, so a hidden tab closes its watch.
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => document.hidden && hidden.abort(), { signal: hidden.signal });
    const options = { signal: AbortSignal.any([signal, hidden.signal]), headers: AS_TABLE };
    try {
      /** @type {Table} */
      const table = await (await call(path, options)).json();
      const rows = new Map(rowsOf(table).map((row) => [row.metadata.name, row]));
      showError("");
      changed(rows);
      const query = { watch: "true", resourceVersion: table.metadata.resourceVersion };
      for await (const line of lines(await call(withQuery(path, query), options))) {
        const { type, object } = JSON.parse(line);
        if (type === "ERROR") break;
        const [row] = rowsOf(object);
        if (type === "DELETED") rows.delete(row.metadata.name);
        else rows.set(row.metadata.name, row);
        changed(rows);
      }
    } catch (error) {
      if (!options.signal.aborted) showError(messageOf(error));
    }
    hidden.abort();
    await sleep(2000);
    await visibility(signal);
  }
}

/** @param {Response} response */
async function* lines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; (piece = (await reader?.read())?.value) !== undefined; ) {
    const parts = (rest + piece).split("\n");
    rest = parts.pop() ?? "";
    yield* parts;
  }
}
