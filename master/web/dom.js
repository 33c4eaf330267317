// Builds elements. Text always becomes a text node, so a board cannot inject markup.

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
  const stops = () => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a, button")]);
  const focused = stops().findIndex((stop) => stop === document.activeElement);
  parent.replaceChildren(...fresh);
  stops()[focused]?.focus();
}

/** @param {string} title @param {...(Child | Child[])} children */
export const card = (title, ...children) =>
  h("section", { className: "card" }, h("h2", {}, title), ...children);

/** @param {...(Child | Child[])} children */
export const note = (...children) => h("p", { className: "note" }, ...children);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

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

const MAX_ROWS = 100;

/**
 * @param {string[]} columns
 * @param {Child[][]} rows
 * @param {string} none The text to show if there are no rows.
 */
export function table(columns, rows, none) {
  if (rows.length === 0) return note(none);
  const head = h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name)));
  const body = rows.slice(0, MAX_ROWS).map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))));
  return h(
    "div",
    { className: "scroll" },
    h("table", {}, h("thead", {}, head), h("tbody", {}, body)),
    rows.length > MAX_ROWS && note(`And ${count(rows.length - MAX_ROWS)} more.`),
  );
}

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Asks for confirmation in a dialog. Without the button label `yes`, it only shows the message.
 * @param {string} title
 * @param {string[]} lines
 * @param {string} [yes]
 * @returns {Promise<boolean>}
 */
export function ask(title, lines, yes) {
  const buttons = h(
    "form",
    { method: "dialog", className: "row end" },
    h("button", { value: "no" }, yes ? "Cancel" : "Close"),
    yes && h("button", { value: "yes", className: "primary" }, yes),
  );
  const dialog = h("dialog", { ariaLabel: title }, h("h2", {}, title), lines.map((it) => h("p", {}, it)), buttons);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/**
 * Returns an event handler that runs the work, and shows any error in a dialog.
 * @param {() => Promise<unknown>} work
 * @returns {(event: Event) => void}
 */
export function attempt(work) {
  return (event) => {
    event.preventDefault();
    work().catch((error) => ask("That did not work", [messageOf(error)]));
  };
}

/** @param {string} text @param {() => Promise<unknown>} work */
export const button = (text, work, className = "") =>
  h("button", { type: "button", className, onclick: attempt(work) }, text);
