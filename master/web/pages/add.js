// The page for adding boards: tokens, the card's settings file, and boards that ask to replace others.

import { DRUPE, get, list, nodePath, repeat, send, withQuery } from "../api.js";
import { ask, attempt, badge, button, card, choice, code, field, fill, h, link, note, table } from "../dom.js";

/** @import { Context } from "../main.js" */

/** @typedef {{ metadata: { name: string }, status: { identity: { claimants?: string[] } } }} NodeWithReplacement */

const TOKENS = `${DRUPE}/tokens`;
const DAY = 86_400;

/** Builds drupe.toml. Values are quoted as JSON, which is valid TOML too. @param {string} token @param {Record<string, string>} wifi */
function cardFile(token, wifi) {
  const lines = (/** @type {Record<string, string>} */ settings) =>
    Object.entries(settings).filter(([, value]) => value).map(([key, value]) => `${key} = ${JSON.stringify(value)}`);
  return ["version = 1", ...lines({ token }), ...(wifi.ssid ? ["", "[wifi]", ...lines(wifi)] : []), ""].join("\n");
}

/** @param {string} text */
function parseLabels(text) {
  const pairs = text.split(/[\s,]+/).filter(Boolean).map((pair) => pair.split("="));
  if (pairs.some((pair) => pair.length !== 2)) throw new Error("Write each label as KEY=VALUE, as in site=barn.");
  return Object.fromEntries(pairs);
}

/** @param {() => Promise<void>} made */
function tokenForm(made) {
  const role = choice([["", "Private"], ["public", "Public"], ["control-plane", "Master"]]);
  const life = choice([[`${365 * DAY}`, "A year"], [`${30 * DAY}`, "30 days"], [`${DAY}`, "A day"]]);
  const uses = h("input", { type: "number", min: "1", max: "1000000", placeholder: "Any number" });
  const labels = h("input", { placeholder: "site=barn floor=2" });
  const ssid = h("input", { maxLength: 32, autocomplete: "off" });
  const password = h("input", { type: "password", minLength: 8, maxLength: 63, autocomplete: "new-password" });
  const country = h("input", { pattern: "(?![Uu][Kk])[A-Za-z]{2}", placeholder: "GB", title: "Two letters from ISO 3166, such as GB, US or DE" });
  ssid.oninput = () => (country.required = ssid.value !== "");
  const result = h("div", { role: "status" });

  const onsubmit = attempt(async () => {
    const wifi = { ssid: ssid.value, password: password.value, country: country.value.toUpperCase() };
    if (new Blob([wifi.ssid]).size > 32) throw new Error("A Wi-Fi name has at most 32 bytes.");
    const nodeLabels = { ...parseLabels(labels.value), ...(role.value && { [`node-role.kubernetes.io/${role.value}`]: "" }) };
    const spec = { nodeLabels, ttlSeconds: Number(life.value), maxUses: Number(uses.value) || null };
    /** @type {{ status: { token: string } }} */
    const { status: { token } } = await send("POST", TOKENS, { apiVersion: "drupe.io/v1", kind: "Token", spec });
    // With a text/plain type, some browsers would add .txt to the name.
    const href = URL.createObjectURL(new Blob([cardFile(token, wifi)], { type: "application/toml" }));
    fill(result,
      h("h3", {}, "For a card with Drupe's image"),
      h("p", { className: "row" }, h("a", { href, download: "drupe.toml", className: "button primary" }, "Download drupe.toml"), "Put it on the card's DRUPE drive."),
      h("h3", {}, "For a board that already has an operating system"),
      h("pre", { tabIndex: 0 }, `sudo drupelet --token '${token}'`),
      note("The master does not keep the token, so it is shown only now."));
    await made();
  });
  const fields = (/** @type {HTMLElement[]} */ ...all) => h("div", { className: "row" }, all);
  return [
    h("form", { onsubmit },
      fields(field("Role", role), field("Lasts", life), field("Boards", uses), field("Labels", labels)),
      h("details", {}, h("summary", {}, "Wi-Fi, for the card"),
        fields(field("Network", ssid), field("Password", password), field("Country", country)),
        note("These go only into the file, and not to the master.")),
      h("button", { className: "primary" }, "Make a token")),
    result,
  ];
}

/** Returns the key's short form, as the board's log shows it. @param {string} publicKey */
async function shortKey(publicKey) {
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(publicKey)));
  return [...hash.slice(0, 8)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} name @param {string} key */
async function accept(name, key) {
  const effect = `The board with the key ${key} gets this node's labels, pods and Secrets, and the old board is locked out.`;
  if (await ask(`Replace ${name}?`, [effect], "Accept")) await send("POST", withQuery(`${nodePath(name)}/accept`, { key }));
}

/** @param {Context} context */
export function add({ signal, showError }) {
  const [tokens, replacements] = [h("div"), h("div")];

  async function refresh() {
    /** @type {{ items: NodeWithReplacement[] }} */
    const { items } = await get(withQuery("/api/v1/nodes", { fieldSelector: "status.hasReplacement=true" }), signal);
    const rows = items.flatMap(({ metadata: { name }, status }) =>
      (status.identity.claimants ?? []).map(async (publicKey) => {
        const key = await shortKey(publicKey);
        return [link(["boards", name], name), code(key), button("Accept", () => accept(name, key).then(refresh))];
      }));
    const none = "No board is waiting. A reflashed board appears here when it joins under its old name.";
    fill(replacements, table(["Node", "The new board's key", ""], await Promise.all(rows), none));

    const made = (await list(TOKENS, signal)).map(({ cells }) => [
      code(cells.Name),
      badge(cells.Status === "Valid" ? "good" : "idle", cells.Status),
      cells.Uses,
      cells.Expires.split("T")[0],
      cells["Node-Labels"],
      button("Revoke", async () => {
        const effect = "Cards that hold it can no longer join. Boards that have joined stay.";
        if (await ask(`Revoke ${cells.Name}?`, [effect], "Revoke")) await send("DELETE", `${TOKENS}/${encodeURIComponent(cells.Name)}`).then(refresh);
      }, "quiet"),
    ]);
    fill(tokens, table(["Token", "State", "Uses", "Expires", "Labels", ""], made, "There are no tokens."));
  }

  repeat(3, signal, refresh, showError);
  return [h("h1", {}, "Add a board"), card("A new token", tokenForm(refresh)), card("Replacements", replacements), card("Tokens", tokens)];
}
