// Drives a real Chromium against the fleet that the calling test has set up.

import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { chromium } from "playwright-core";

export const drupe = (...words) => execFileSync("drupe", words, { encoding: "utf8", stdio: "pipe" }).trim();
export const get = (...what) => JSON.parse(drupe("get", ...what, "-o", "json"));

export async function until(isSo) {
  for (const end = Date.now() + 90_000; !(await isSo()); await new Promise((wake) => setTimeout(wake, 100))) {
    assert(Date.now() < end, `gave up waiting for ${isSo}`);
  }
}

/** Runs a scenario, and gives it a function that opens a link in a new browser session. An error in any page fails the test. */
export async function browse(scenario) {
  const executablePath = execSync("command -v chromium || command -v chromium-browser", { encoding: "utf8" }).trim();
  const [browser, faults] = [await chromium.launch({ executablePath }), []];
  const pages = [];
  const open = async (link, options = {}) => {
    const page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: { width: 1200, height: 760 }, ...options });
    pages.push(page);
    page.setDefaultTimeout(90_000);
    page.on("pageerror", (error) => faults.push(error));
    page.on("console", (message) => /^(?!Framing).*(Content Security|Trusted)/.test(message.text()) && faults.push(message.text()));
    await page.goto(link);
    return page;
  };
  try {
    await scenario(open);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, await pages.at(-1)?.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

export const see = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).last().click();
export const follow = (page, name) => page.getByRole("link", { name }).first().click();

export const row = (page, name) => page.getByRole("row", { name }).first();
export const answer = (page, name) => page.getByRole("dialog").getByRole("button", { name, exact: true }).click();
export const go = (page, hash) => page.evaluate((it) => (location.hash = it), hash);

/** Applies an object, or the text of a file, with the command line. */
export const apply = (file, ...flags) =>
  execFileSync("drupe", ["apply", "-f", "-", ...flags], { input: typeof file === "string" ? file : JSON.stringify(file), encoding: "utf8", stdio: "pipe" });

/** Opens a shell on the page, and checks that it runs what is typed. */
export async function useShell(page, command, output) {
  await press(page, "Open a shell");
  await page.locator(".xterm-helper-textarea:focus").waitFor({ state: "attached" });
  await page.keyboard.type(`${command}\n`);
  await page.locator(".xterm-rows").getByText(output).waitFor();
}

/** Saves screenshots in light mode on a desktop and in dark mode on a phone. On the phone, neither the page nor a table may scroll sideways. */
export async function photograph(page, name) {
  const shoot = (suffix) => page.screenshot({ path: `${import.meta.dirname}/../../target/screenshots/${name}${suffix}.png`, fullPage: true });
  await shoot("");
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 375, height: 700 });
  await shoot("-phone");
  const wide = () => [...document.querySelectorAll("html, .scroll")].filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.textContent.slice(0, 60));
  assert.deepEqual(await page.evaluate(wide), [], name);
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize({ width: 1200, height: 760 });
}
