// The page for adding boards: tokens, the card's settings file, and boards that ask to replace others.

import { DRUPE, get, list, may, nodePath, send, withQuery } from "../api.js";
import { ask, attempt, button, submit } from "../dialog.js";
import { badge, card, choice, code, empty, field, fill, h, link, note, row, table } from "../dom.js";
import { repeat } from "../refresh.js";

/** @import { Context } from "../main.js" */

/** @typedef {{ metadata: { name: string }, status: { identity: { claimants?: string[] } } }} NodeWithReplacement */

const TOKENS = `${DRUPE}/tokens`;
const DAY = 86_400;

/** Builds drupe.toml. Values are quoted as JSON, which is valid TOML too. @param {string} token @param {Record<string, string>} wifi */
function cardFile(token, wifi) {
  const lines = (/** @type {Record<string, string>} */ settings) =>
    Object.entries(settings).filter(([, value]) => value).map(([key, value]) => `${key} = ${JSON.stringify(value)}`);
  return ["version = 1", ...lines({ token }), ...(Object.values(wifi).some(Boolean) ? ["", "[wifi]", ...lines(wifi)] : []), ""].join("\n");
}

/** @param {string} text */
function parseLabels(text) {
  const pairs = text.split(/[\s,]+/).filter(Boolean).map((pair) => pair.split("="));
  if (pairs.some((pair) => pair.length !== 2)) throw new Error("Write each label as KEY=VALUE, as in site=barn.");
  return Object.fromEntries(pairs);
}

/** @param {() => void} made */
function tokenForm(made) {
  const role = choice([["", "Private"], ["public", "Public"], ["control-plane", "Master"]]);
  const life = choice([[`${365 * DAY}`, "A year"], [`${30 * DAY}`, "30 days"], [`${DAY}`, "A day"]]);
  const uses = h("input", { type: "number", min: "1", max: "1000000", placeholder: "Any number" });
  const labels = h("input", { placeholder: "site=barn floor=2" });
  const [ssid, country] = [h("input", { autocomplete: "off" }), h("input", { placeholder: "GB" })];
  const password = h("input", { type: "password", autocomplete: "new-password" });
  const wifi = h("details", {}, h("summary", {}, "Wi-Fi, for the card"),
    row(field("Network", ssid), field("Password", password), field("Country", country)),
    note("These go into the file. The master checks them as the board will, and does not keep them."));
  const result = h("div", { role: "status" });

  /** Builds the file from what the form shows now, and checks it. @param {string} token */
  async function checkedFile(token) {
    const text = cardFile(token, { ssid: ssid.value, password: password.value, country: country.value.trim().toUpperCase() });
    await send("POST", "api/card", { text }).catch((error) => {
      wifi.open = true;
      throw new Error(error.message.replace("missing field `ssid`", "Wi-Fi needs a network's name").replace("missing field `country`", "Wi-Fi needs a country, such as GB"));
    });
    return text;
  }

  /** @param {string} token */
  async function download(token) {
    // With a text/plain type, some browsers would add .txt to the name.
    const href = URL.createObjectURL(new Blob([await checkedFile(token)], { type: "application/toml" }));
    h("a", { href, download: "drupe.toml" }).click();
  }

  const onsubmit = attempt(async () => {
    await checkedFile("");
    const nodeLabels = { ...parseLabels(labels.value), ...(role.value && { [`node-role.kubernetes.io/${role.value}`]: "" }) };
    const spec = { nodeLabels, ttlSeconds: Number(life.value), maxUses: Number(uses.value) || null };
    /** @type {{ status: { token: string } }} */
    const { status: { token } } = await send("POST", TOKENS, { apiVersion: "drupe.io/v1", kind: "Token", spec });
    fill(result,
      h("h3", {}, "For a card with Drupe's image"),
      h("p", { className: "row" }, button("Download drupe.toml", () => download(token), "primary"), "Put it on the card's DRUPE drive."),
      h("h3", {}, "For a board that already has an operating system"),
      h("pre", { tabIndex: 0 }, `sudo drupelet --token '${token}'`),
      note("The master does not keep the token, so it is shown only now."));
    made();
  });
  const fields = row(field("Role", role), field("Lasts", life), field("Boards", uses), field("Labels", labels));
  return [h("form", { onsubmit }, fields, wifi, submit("Make a token", "primary")), result];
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
export async function add({ signal, showError }) {
  if (!(await may("list", "tokens"))) return [empty("Only an administrator may add a board", link([], "Go to the fleet"))];
  const [tokens, replacements] = [h("div"), h("div")];

  /** @returns {Promise<void>} */
  async function refresh() {
    /** @type {{ items: NodeWithReplacement[] }} */
    const { items } = await get(withQuery("/api/v1/nodes", { fieldSelector: "status.hasReplacement=true" }), signal);
    const rows = items.flatMap(({ metadata: { name }, status }) =>
      (status.identity.claimants ?? []).map(async (publicKey) => {
        const key = await shortKey(publicKey);
        return [link(["boards", name], name), code(key), button("Accept", () => accept(name, key).then(again))];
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
        if (await ask(`Revoke ${cells.Name}?`, [effect], "Revoke")) await send("DELETE", `${TOKENS}/${encodeURIComponent(cells.Name)}`).then(again);
      }, "quiet"),
    ]);
    fill(tokens, table(["Token", "State", "Uses", "Expires", "Labels", ""], made, "There are no tokens."));
  }

  const again = repeat(3, signal, refresh, showError);
  return [h("h1", {}, "Add a board"), card("A new token", tokenForm(again)), card("Replacements", replacements), card("Tokens", tokens)];
}
