// A board's variables for each DaemonSet: where each comes from, and a form to give the board its own.

import { get, ifMissing, may, send, withQuery, workPath } from "../api.js";
import { ask, attempt, rowButton, submit } from "../dialog.js";
import { badge, card, code, empty, field, fill, h, link, note, prose, table } from "../dom.js";
import { repeat } from "../refresh.js";
import { podsOf } from "./pods.js";

/** @import { Context } from "../main.js" */

/** @typedef {{ container: string, name: string, value?: string, isFile?: boolean, source: string, withheld?: boolean }} Value */

const MAX_SHOWN = 200;

/** @param {Value} item */
function valueOf({ value, withheld }) {
  if (withheld) return badge("warn", "Withheld");
  if (value === undefined) return badge("idle", "Secret");
  return value ? code(value.length > MAX_SHOWN ? `${value.slice(0, MAX_SHOWN)}…` : value) : h("small", {}, "empty");
}

/** @param {string} node @param {string} namespace @param {string} daemonSet @param {AbortSignal} signal */
async function section(node, namespace, daemonSet, signal) {
  // `drupe set env` gives a board's Override this name too, so the two edit the same one.
  const [name, content] = [`${daemonSet}.${node}`, h("div", {}, note("Loading…"))];
  const [path, mayChange] = [workPath("overrides", namespace, name), await may("patch", "overrides", namespace)];

  /** @param {Record<string, string | null>} env */
  async function set(env) {
    const whole = { apiVersion: "drupe.io/v1", kind: "Override", metadata: { name }, spec: { daemonSet, nodeName: node, env } };
    const changed = await send("PATCH", path, { spec: { env } }).catch(ifMissing);
    if (!changed) await send("POST", workPath("overrides", namespace), whole);
    else if (!changed.spec.env && !changed.spec.files && !changed.spec.secretName) await send("DELETE", path);
    again();
  }

  /** @param {string} key */
  async function remove(key) {
    if (await ask(`Remove ${key}?`, [`${daemonSet} restarts on ${node}, with the value that other boards get, if there is one.`], "Remove")) await set({ [key]: null });
  }

  /** @type {() => void} */
  const again = repeat(5, signal, async () => {
    /** @type {{ items: Value[] }} */
    const { items } = await get(withQuery("api/values", { namespace, name: daemonSet, node }), signal);
    const own = (mayChange && (await get(path, signal).catch(ifMissing))?.spec.env) || {};
    const rows = items.map((it) => [
      h("span", {}, code(it.name), it.isFile && h("small", {}, " file")),
      valueOf(it),
      it.container,
      prose(it.source),
      !it.isFile && Object.hasOwn(own, it.name) && rowButton("Remove", `Remove the variable ${it.name}`, () => remove(it.name)),
    ]);
    fill(content, table(["Variable", "Value", "Container", "From", ""], rows, "It has no variables."));
  }, (message) => message && fill(content, note(prose(message))));

  const [key, value] = [h("input", { required: true, placeholder: "OFFSET", autocapitalize: "off" }), h("input", { autocapitalize: "off" })];
  const onsubmit = attempt(async () => {
    await set({ [key.value.trim()]: value.value });
    key.value = value.value = "";
  });
  const element = card("", content, mayChange && [
    h("form", { className: "row", onsubmit }, field("Name", key), field("Value", value), submit("Set for this board")),
    note(prose("A change restarts the pod on this board, on trial. For a secret, use `drupe set env --secret`.")),
  ]);
  element.firstElementChild?.append(link(["daemonsets", namespace, daemonSet], daemonSet), h("small", {}, ` in ${namespace}`));
  return element;
}

/** @param {string} node @param {Context} context */
export async function variables(node, { signal }) {
  const sets = new Set((await podsOf("Node", "", node, signal)).flatMap(({ namespace, daemonSet }) => (daemonSet ? `${namespace}/${daemonSet}` : [])));
  if (sets.size === 0) return [empty("No variables", "A board can have its own variables for each DaemonSet or Compose stack that it runs. You can see none here.")];
  return Promise.all([...sets].map((set) => set.split("/")).map(([namespace, name]) => section(node, namespace, name, signal)));
}
