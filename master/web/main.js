// Signs in, and shows the page that the URL names.

import { hasSession, isAdmin, may, onSessionChange, signIn, signOut } from "./api.js";
import { attempt } from "./dialog.js";
import { code, empty, fill, link, note, prose } from "./dom.js";
import { fleet } from "./pages/fleet.js";
import { messageOf } from "./text.js";

/**
 * The argument of a page. A page returns its content, and keeps it up to date until the signal aborts.
 * @typedef {object} Context
 * @property {string[]} steps The path segments of the page's URL.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal
 * @property {import("./refresh.js").ShowError} showError
 * @property {(content: Node) => void} end Stops the page, and shows this in its place.
 *
 * @typedef {(context: Context) => Promise<import("./dom.js").Child[]>} Page
 */

/** @type {Page} */
const workload = async (context) => (await import("./pages/workload.js")).workload(context);

/**
 * The pages by their first path segment, each with the navigation entry to highlight and the fewest segments that it needs.
 * Only the first is loaded at once.
 * @type {Map<string, [Page, string, number]>}
 */
const PAGES = new Map([
  ["", [fleet, "", 1]],
  ["boards", [async (context) => (await import("./pages/board.js")).board(context), "", 2]],
  ["workloads", [async (context) => (await import("./pages/workloads.js")).workloads(context), "workloads", 1]],
  ["deployments", [workload, "workloads", 3]],
  ["daemonsets", [workload, "workloads", 3]],
  ["statefulsets", [workload, "workloads", 3]],
  ["jobs", [workload, "workloads", 3]],
  ["cronjobs", [workload, "workloads", 3]],
  ["pods", [workload, "workloads", 3]],
  ["deploy", [async (context) => (await import("./pages/deploy.js")).deploy(context), "workloads", 1]],
  ["upgrades", [async (context) => (await import("./pages/upgrades.js")).upgrades(context), "upgrades", 1]],
  ["add", [async (context) => (await import("./pages/add.js")).add(context), "add", 1]],
  ["settings", [async (context) => (await import("./pages/settings.js")).settings(context), "settings", 1]],
]);

const RETRY_AFTER = 5000;

const part = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, banner, leave] = ["main", "#trouble", "#sign-out"].map(part);
let shown = new AbortController();

/** @type {Map<object, string>} */
const errors = new Map();

/** While there is an error, the page loses its colours, because what it shows may no longer be true. */
function showErrors() {
  const message = [...errors.values()].find(Boolean) ?? "";
  banner.hidden = !message;
  main.classList.toggle("stale", !banner.hidden);
  fill(banner, message && prose(message));
}

/** Hides the pages that the user could not use. */
async function trimNavigation() {
  const allowed = { upgrades: may("list", "upgrades"), add: may("list", "tokens"), settings: isAdmin() };
  for (const [entry, answer] of Object.entries(allowed)) {
    part(`nav a[href="#/${entry}"]`).hidden = !(await answer.catch(() => true));
  }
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
  const own = (shown = new AbortController());
  errors.clear();
  showErrors();
  const [path, query] = location.hash.slice(2).split("?");
  const steps = path.split("/").map(decode);
  if (steps[0] === "sign-in") {
    history.replaceState(null, "", "#/");
    const message = await signIn(steps[1] ?? "").then(() => "", messageOf);
    await start();
    if (!hasSession()) errors.set(signIn, message);
    return showErrors();
  }

  leave.hidden = part("nav").hidden = !hasSession();
  const [page, entry, fewest = 1] = PAGES.get(steps[0]) ?? [];
  for (const each of part("nav").querySelectorAll("a")) each.ariaCurrent = each.hash === `#/${entry}` ? "page" : null;
  /** @param {import("./dom.js").Child[]} content */
  const put = (content) => {
    if (own.signal.aborted) return;
    main.replaceChildren(...content.flatMap((it) => it || []));
    document.title = `${main.querySelector("h1, h2")?.textContent ?? "Loading"} · Drupe`;
  };
  /** @type {Context} */
  const context = {
    steps,
    query: new URLSearchParams(query),
    signal: own.signal,
    showError: (message, source) => (errors.set(source, message), showErrors()),
    end: (content) => (put([content]), own.abort()),
  };
  if (!hasSession()) return put([empty("Sign in", "Run ", code("drupe dashboard"), ", and open the link that it prints.")]);
  if (!page || steps.slice(1, fewest).filter(Boolean).length < fewest - 1) {
    return put([empty("There is no such page", link([], "Go to the fleet"))]);
  }
  put([note("Loading…")]);
  put(await page(context).catch((error) => {
    setTimeout(() => own.signal.aborted || show(), RETRY_AFTER);
    return [empty("This page could not be loaded", prose(messageOf(error)), " It will try again.")];
  }));
}

function start() {
  if (hasSession()) trimNavigation();
  return show();
}

leave.onclick = attempt(signOut);
onSessionChange(start);
addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  show();
});
addEventListener("keydown", (event) => {
  const [search, isTyping] = [main.querySelector("input[type=search]"), document.activeElement?.matches("input, textarea, select")];
  if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});
start();
