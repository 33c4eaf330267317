// Buttons that do work, and the dialogs that ask first or report a failure.

import { h, prose } from "./dom.js";
import { messageOf } from "./text.js";

/** @import { Child } from "./dom.js" */

/** By the second click of a double click, another button may have moved under the pointer. @param {Event} event */
const isSecondClick = (event) => event instanceof MouseEvent && event.detail > 1;

/** A form's button. @param {string} text */
export const submit = (text, className = "") =>
  h("button", { className, value: text, onclick: (event) => !isSecondClick(event) }, text);

/**
 * Asks for confirmation in a dialog. Without the button label `yes`, it only shows the message.
 * @param {string} title
 * @param {Child[]} content Each text is a paragraph.
 * @param {string} [yes]
 * @returns {Promise<boolean>}
 */
export function ask(title, content, yes) {
  /** @type {HTMLButtonElement} */
  const no = h("button", { type: "button", onclick: (event) => isSecondClick(event) || dialog.close() }, yes ? "Cancel" : "Close");
  const form = h("form", { method: "dialog" },
    content.map((it) => (it && typeof it === "string" ? h("p", {}, prose(it)) : it)),
    h("div", { className: "row end" }, no, yes && submit(yes, "primary")));
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { ariaLabel: title }, h("h2", {}, title), form);
  const open = new AbortController();
  // A question belongs to the page that asked it.
  if (yes) addEventListener("hashchange", () => dialog.close(), { signal: open.signal });
  document.body.append(dialog);
  dialog.showModal();
  (form.querySelector("input") ?? no).focus({ preventScroll: true });
  return new Promise((resolve) => {
    dialog.onclose = () => {
      open.abort();
      dialog.remove();
      resolve(dialog.returnValue === yes);
    };
  });
}

/**
 * Returns an event handler that runs the work once at a time, and shows any error in a dialog.
 * @param {() => Promise<unknown>} work
 * @returns {(event: Event) => void}
 */
export function attempt(work) {
  let isBusy = false;
  return (event) => {
    event.preventDefault();
    if (isBusy || isSecondClick(event)) return;
    const pressed = event.currentTarget;
    /** Unlike `disabled`, this leaves the focus on the button. @param {boolean} value */
    const setBusy = (value) => {
      isBusy = value;
      if (pressed instanceof HTMLButtonElement) pressed.ariaDisabled = value ? "true" : null;
    };
    setBusy(true);
    work().finally(() => setBusy(false)).catch((error) => ask("That did not work", [messageOf(error)]));
  };
}

/** @param {string} text @param {() => Promise<unknown>} work */
export const button = (text, work, className = "") =>
  h("button", { type: "button", className, onclick: attempt(work) }, text);

/** A small button in a row, with a name that says which row. @param {string} text @param {string} name @param {() => Promise<unknown>} work */
export const rowButton = (text, name, work) => Object.assign(button(text, work, "quiet"), { ariaLabel: name });
