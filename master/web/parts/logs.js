// Follows the log of a container or of a board's agent.

import { callBoard, withQuery } from "../api.js";
import { field, fill, h, prose, row } from "../dom.js";
import { messageOf } from "../text.js";
import { containerChoice } from "./containers.js";

const TAIL_LINES = "500";
/** Beyond this, the oldest text goes. */
const MAX_CHARACTERS = 256 * 1024;
const DRAW_EVERY = 100;
// eslint-disable-next-line no-control-regex -- Colours and cursor moves mean nothing outside a terminal.
const ESCAPES = /\x1b\[[\d;?]*[A-Za-z]/g;

/**
 * Nothing is fetched before the user asks, because the board's connection may be metered.
 * @param {AbortSignal} signal
 * @param {Parameters<typeof containerChoice>[0]} [board]
 */
export function logViewer(signal, board) {
  const [source, previous] = [containerChoice(board), h("input", { type: "checkbox" })];
  const [toggle, state] = [h("button", { type: "button" }, "Show the log"), h("p", { className: "note", role: "status" })];
  const view = h("pre", { className: "log", tabIndex: 0, hidden: true, role: "log", ariaLive: "off", ariaLabel: "Log" });
  /** @type {AbortController | undefined} */
  let reading;

  function stop(message = "Stopped.") {
    reading?.abort();
    [reading, toggle.textContent] = [undefined, "Show the log"];
    fill(state, prose(message));
  }

  async function start() {
    const { path, container } = source.chosen();
    stop(path ? "Asking the board…" : "No pod is on a board.");
    [view.textContent, view.hidden] = ["", !path];
    if (!path) return;
    const [own, isLive] = [(reading = new AbortController()), container !== "" && !previous.checked];
    [toggle.textContent, source.select.dataset.inUse] = ["Stop", "true"];
    let [text, timer] = ["", 0];
    const draw = () => {
      // The view follows the end, unless the user has scrolled up to read.
      const isAtEnd = view.scrollTop + view.clientHeight >= view.scrollHeight - 8;
      view.textContent = text.replace(ESCAPES, "");
      if (isAtEnd) view.scrollTop = view.scrollHeight;
    };
    /** @type {Record<string, string>} */
    const query = container ? { container, tailLines: TAIL_LINES, follow: String(isLive), previous: String(previous.checked) } : {};
    let outcome = isLive ? "The log has ended." : "These are the latest lines.";
    try {
      const response = await callBoard(withQuery(`${path}/log`, query), AbortSignal.any([signal, own.signal]));
      if (isLive) fill(state, "Live. New lines appear as they are written.");
      const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      const broken = () => Promise.reject(new Error("The log broke off. The link to the board or the master was lost."));
      for (let piece; (piece = (await reader?.read().catch(broken))?.value) !== undefined; ) {
        text = (text + piece).slice(-MAX_CHARACTERS);
        timer ||= setTimeout(() => ((timer = 0), reading === own && draw()), DRAW_EVERY);
      }
      if (!text) outcome = "Nothing has been printed.";
    } catch (error) {
      outcome = messageOf(error);
    }
    if (reading !== own) return;
    draw();
    view.hidden = !text;
    stop(outcome);
  }

  toggle.onclick = (event) => event.detail > 1 || (reading ? stop() : start());
  source.select.onchange = previous.onchange = start;
  // A browser has only six connections for all its tabs, and nobody reads a hidden one.
  document.addEventListener("visibilitychange", () => document.hidden && reading && stop("Stopped, because the tab was hidden."), { signal });
  const element = h("div", {}, row(field("Log of", source.select), toggle, h("label", { className: "pick" }, previous, "The run before the last restart")), view, state);
  return {
    element,
    update: source.update,
    /** Shows a container's log, or the first one. @param {string} [container] */
    show(container = "", isPrevious = false) {
      const wanted = [...source.select.options].find(({ value }) => value.includes(" ") && value.endsWith(container && ` ${container}`));
      if (wanted) wanted.selected = true;
      previous.checked = isPrevious;
      start();
    },
  };
}
