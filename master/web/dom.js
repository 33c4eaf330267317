// Builds elements. Text always becomes a text node, so a board cannot inject markup.

import { count, readable } from "./text.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * Replaces the children only if they differ, so that a refresh does not take away the focus or a selection.
 * @param {HTMLElement} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  const [fresh, old] = [h("div", {}, ...children).childNodes, parent.childNodes];
  if (fresh.length === old.length && [...fresh].every((node, i) => node.isEqualNode(old[i]))) return;
  const stops = () => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a, button, input, select")]);
  const focused = stops().findIndex((stop) => stop === document.activeElement);
  parent.replaceChildren(...fresh);
  stops()[focused]?.focus({ preventScroll: true });
}

/** @param {string} title @param {...(Child | Child[])} children */
export const card = (title, ...children) =>
  h("section", { className: "card" }, h("h2", {}, title), ...children);

/** @param {...(Child | Child[])} children */
export const note = (...children) => h("p", { className: "note" }, ...children);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** Shows a message of the master, with its `commands` as code and its sizes in plain units. @param {string} text */
export const prose = (text) =>
  h("span", { className: "prose" }, readable(text).split(/`([^`]+)`/).map((part, i) => (i % 2 ? code(part) : part)));

/** @param {...(Child | Child[])} children */
export const row = (...children) => h("div", { className: "row" }, ...children);

/** Lists the facts that have a value. @param {Record<string, Child>} all */
export const facts = (all) =>
  h("dl", {}, Object.entries(all).flatMap(([term, value]) => (value ? [h("dt", {}, term), h("dd", {}, value)] : [])));

/** Loads a library's style sheet, once. @param {string} href */
export async function loadStyle(href) {
  if (document.querySelector(`link[href="${href}"]`)) return;
  await new Promise((done) => document.head.prepend(h("link", { rel: "stylesheet", href, onload: done, onerror: done })));
}

/** @param {string} title @param {...(Child | Child[])} children */
export const empty = (title, ...children) =>
  h("div", { className: "empty" }, h("h2", {}, title), h("p", {}, ...children));

/** @typedef {"good" | "warn" | "bad" | "idle"} Tone */

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h("span", { className: `badge ${tone}` }, text);

/** @param {string[]} steps @param {string} text */
export const link = (steps, text) => h("a", { href: route(...steps) }, text);

/** @param {...string} steps */
export const route = (...steps) => `#/${steps.map(encodeURIComponent).join("/")}`;

/** @param {string} text @param {HTMLElement} control */
export const field = (text, control) => h("label", { className: "field" }, h("span", {}, text), control);

/** @param {[string, string][]} options */
export const choice = (options) =>
  h("select", {}, options.map(([value, text]) => h("option", { value }, text)));

/** Sets a list's options, and keeps the choice if it is still there. @param {HTMLSelectElement} select @param {[string, string][]} options */
export function offer(select, options) {
  const chosen = select.value;
  fill(select, options.slice(0, 1000).map(([value, text]) => h("option", { value }, text)));
  if (options.some(([value]) => value === chosen)) select.value = chosen;
}

export const MAX_ROWS = 100;

/** Builds a table's row. On a phone, each cell shows its column's name. @param {string[]} columns @param {Child[]} cells */
export const tableRow = (columns, cells) =>
  h("tr", {}, cells.map((cell, i) => {
    const element = h("td", {}, cell);
    if (i > 0 && columns[i]) element.dataset.name = columns[i];
    return element;
  }));

/**
 * Builds a table of the first rows. It leaves out the columns that are empty.
 * @param {string[]} columns
 * @param {Child[][]} rows
 * @param {string} none The text to show if there are no rows.
 * @param {number} total The number of rows, if the caller has built only the first.
 */
export function table(columns, rows, none, total = rows.length) {
  if (rows.length === 0) return note(none);
  const shown = rows.slice(0, MAX_ROWS);
  const isUsed = (/** @type {unknown} */ _, /** @type {number} */ i) => shown.some((cells) => cells[i]);
  const names = columns.filter(isUsed);
  return h(
    "div",
    { className: "scroll" },
    h("table", {},
      h("thead", {}, h("tr", {}, names.map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", {}, shown.map((cells) => tableRow(names, cells.filter(isUsed))))),
    total > MAX_ROWS && note(`And ${count(total - MAX_ROWS)} more.`),
  );
}
