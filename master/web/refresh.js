// Keeps a page up to date, by asking again or by watching.

import { AS_TABLE, call, rowsOf, withQuery } from "./api.js";
import { messageOf } from "./text.js";

/** @import { Row, Table } from "./api.js" */

/**
 * @callback ShowError
 * @param {string} message The error, or an empty message on success.
 * @param {object} source Who reports it, so that one loop's success does not hide another's error.
 * @returns {unknown}
 */

const PREVIEW_ROWS = "1000";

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
 * @param {() => Promise<unknown>} work
 * @param {ShowError} showError
 * @returns {() => void} Cuts the next pause short, so that a change shows at once.
 */
export function repeat(seconds, signal, work, showError) {
  let wake = () => {};
  (async () => {
    while (!signal.aborted) {
      const [start, woken] = [performance.now(), new Promise((resolve) => (wake = () => resolve(undefined)))];
      const message = await work().then(() => "", messageOf);
      if (!signal.aborted) showError(message, work);
      const rest = message ? 0 : Math.min(10 * (performance.now() - start), 30_000);
      await Promise.race([woken, sleep(Math.max(seconds * 1000, rest))]);
      await visibility(signal);
    }
  })();
  return () => wake();
}

/**
 * Lists and watches `path` until the signal aborts, and calls `changed` with the current rows by name.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(rows: Map<string, Row>) => void} changed
 * @param {ShowError} showError
 * @param {(rows: Row[]) => Promise<unknown>} [preview] Gets the first rows of a long list, before the rest is loaded.
 */
export async function follow(path, signal, changed, showError, preview) {
  while (!signal.aborted) {
    // A browser has only six connections for all its tabs, so a hidden tab closes its watch.
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => document.hidden && hidden.abort(), { signal: hidden.signal });
    const options = { signal: AbortSignal.any([signal, hidden.signal]), headers: AS_TABLE };
    try {
      /** @type {Table} */
      let table = await (await call(preview ? withQuery(path, { limit: PREVIEW_ROWS }) : path, options)).json();
      if (table.metadata.continue) {
        await preview?.(rowsOf(table));
        table = await (await call(path, options)).json();
      }
      preview = undefined;
      const rows = new Map(rowsOf(table).map((row) => [row.metadata.name, row]));
      showError("", changed);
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
      if (!options.signal.aborted) showError(messageOf(error), changed);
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
