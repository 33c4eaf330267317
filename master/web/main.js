// Signs in, and shows the page that the URL names.

import { hasSession, onSessionChange, signIn, signOut } from "./api.js";
import { attempt, code, empty, link, messageOf } from "./dom.js";
import { add } from "./pages/add.js";
import { board } from "./pages/board.js";
import { fleet } from "./pages/fleet.js";
import { settings } from "./pages/settings.js";
import { workload } from "./pages/workload.js";
import { workloads } from "./pages/workloads.js";

/**
 * The argument of a page. A page returns its content at once, and keeps it up to date until the signal aborts.
 * @typedef {object} Context
 * @property {string[]} steps The path segments of the page's URL.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal
 * @property {(message: string) => void} showError
 */

/** The pages by their first path segment, each with the navigation entry to highlight. @type {Map<string, [(context: Context) => Node[], string]>} */
const PAGES = new Map([
  ["", [fleet, ""]],
  ["boards", [board, ""]],
  ["workloads", [workloads, "workloads"]],
  ["deployments", [workload, "workloads"]],
  ["daemonsets", [workload, "workloads"]],
  ["pods", [workload, "workloads"]],
  ["add", [add, "add"]],
  ["settings", [settings, "settings"]],
]);

const part = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, banner, leave] = ["main", "#trouble", "#sign-out"].map(part);
let shown = new AbortController();

/** @param {string} message */
function showError(message) {
  banner.hidden = !message;
  if (banner.textContent !== message) banner.textContent = message;
}

/** @param {string} step */
function decode(step) {
  try {
    return decodeURIComponent(step);
  } catch {
    return step;
  }
}

async function show() {
  shown.abort();
  shown = new AbortController();
  showError("");
  const [path, query] = location.hash.slice(2).split("?");
  const steps = path.split("/").map(decode);
  if (steps[0] === "sign-in") {
    history.replaceState(null, "", "#/");
    const message = await signIn(steps[1] ?? "").then(() => "", messageOf);
    await show();
    return showError(hasSession() ? "" : message);
  }

  leave.hidden = part("nav").hidden = !hasSession();
  const [page, entry] = PAGES.get(steps[0]) ?? [];
  for (const each of part("nav").querySelectorAll("a")) each.ariaCurrent = each.hash === `#/${entry}` ? "page" : null;
  if (!hasSession()) {
    main.replaceChildren(empty("Sign in", "Run ", code("drupe dashboard"), ", and open the link that it prints."));
  } else if (!page) {
    main.replaceChildren(empty("There is no such page", link([], "Go to the fleet")));
  } else {
    main.replaceChildren(...page({ steps, query: new URLSearchParams(query), signal: shown.signal, showError }));
  }
  document.title = `${main.querySelector("h1, h2")?.textContent} · Drupe`;
}

leave.onclick = attempt(signOut);
onSessionChange(show);
addEventListener("hashchange", () => show().then(() => main.focus({ preventScroll: true })).then(() => scrollTo(0, 0)));
show();
