// A shell in a container or on a board, shown with xterm.js.

import { openSocket } from "../api.js";
import { button } from "../dialog.js";
import { field, fill, h, loadStyle, prose, row } from "../dom.js";
import { containerChoice } from "./containers.js";

/** The first byte of each message, in Kubernetes' channel protocol. */
const [STDIN, STATUS, RESIZE] = [0, 3, 4];
/** A paste is sent in pieces, because the master limits a message's size. */
const PIECE_BYTES = 64 * 1024;
const SCROLLBACK_LINES = 5000;

/**
 * Runs a shell until it ends or the signal aborts, and returns how it ended.
 * @param {HTMLElement} screen
 * @param {{ path: string, container: string }} target
 * @param {AbortSignal} signal
 * @param {() => void} leave Called when the user asks to move the focus out.
 * @returns {Promise<string>}
 */
async function run(screen, { path, container }, signal, leave) {
  const [{ Terminal }, { FitAddon }] = await Promise.all([import("../vendor/xterm.js"), import("../vendor/xterm-fit.js"), loadStyle("vendor/xterm.css")]);
  if (signal.aborted) return "";
  const fontFamily = getComputedStyle(screen).fontFamily;
  const [terminal, fit] = [new Terminal({ fontFamily, fontSize: 13, scrollback: SCROLLBACK_LINES, theme: { background: "#141217" } }), new FitAddon()];
  terminal.loadAddon(fit);
  terminal.open(screen);
  fit.fit();
  // Tab belongs to the shell, so a user with no mouse needs another way out.
  terminal.attachCustomKeyEventHandler((event) => {
    if (event.key !== "Tab" || !event.shiftKey) return true;
    event.preventDefault();
    leave();
    return false;
  });

  const query = new URLSearchParams({ command: "sh", stdin: "true", tty: "true", stdout: "true", ...(container && { container }) });
  const [socket, sizes] = [openSocket(`${path}/exec?${query}`), new ResizeObserver(() => fit.fit())];
  const send = (/** @type {number} */ channel, /** @type {string} */ text) => {
    const bytes = new TextEncoder().encode(text);
    for (let start = 0; start < bytes.length && socket.readyState === WebSocket.OPEN; start += PIECE_BYTES) {
      socket.send(new Uint8Array([channel, ...bytes.subarray(start, start + PIECE_BYTES)]));
    }
  };
  const resize = () => send(RESIZE, JSON.stringify({ Width: terminal.cols, Height: terminal.rows }));
  terminal.onData((text) => send(STDIN, text));
  terminal.onResize(resize);
  sizes.observe(screen);
  signal.addEventListener("abort", () => (socket.close(), sizes.disconnect(), terminal.dispose()));

  // A browser does not tell a page why a WebSocket was refused.
  let outcome = "The shell could not be opened. The board may be offline or too old, or you may lack the permission.";
  socket.onopen = () => {
    outcome = "The connection was lost.";
    resize();
    terminal.focus();
  };
  socket.onmessage = ({ data }) => {
    const bytes = new Uint8Array(data);
    if (bytes[0] !== STATUS) return terminal.write(bytes.subarray(1));
    const status = JSON.parse(new TextDecoder().decode(bytes.subarray(1)));
    outcome = status.status === "Success" ? "The shell has ended." : `The shell has ended: ${status.message}`;
  };
  return new Promise((resolve) => (socket.onclose = () => resolve(outcome)));
}

/** @param {AbortSignal} signal @param {Parameters<typeof containerChoice>[0]} [board] */
export function terminal(signal, board) {
  const [source, screen, state] = [containerChoice(board), h("div"), h("p", { className: "note", role: "status" }, "Each shell is recorded in the audit log.")];
  const frame = h("div", { className: "terminal-frame", hidden: true }, screen);
  let open = new AbortController();
  const close = () => (open.abort(), (frame.hidden = true), fill(state));
  const start = button("Open a shell", async () => {
    close();
    const [own, target] = [(open = new AbortController()), source.chosen()];
    if (!target.path) return fill(state, "No pod is on a board.");
    [frame.hidden, source.select.dataset.inUse] = [false, "true"];
    fill(state, "Shift+Tab leaves the terminal. The shell ends when you leave this page.");
    run(screen, target, AbortSignal.any([signal, own.signal]), () => start.focus())
      .catch(() => "The terminal could not be loaded from the master.")
      .then((outcome) => own.signal.aborted || fill(state, prose(outcome)));
  });
  // What is typed must never go to another place than the list shows.
  source.select.onchange = close;
  return { element: h("div", {}, row(field("Shell in", source.select), start), frame, state), update: source.update };
}
