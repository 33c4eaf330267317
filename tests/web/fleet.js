// Goes from the fleet's page to a board and a workload. `barn-1` puts markup in all the text that
// it can send.

import assert from "node:assert/strict";
import { browse, drupe, follow, get, photograph, press, see, until } from "./browser.js";

const MARKUP = "<img src=x onerror=alert(1)>";

await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  const tiles = (which = "") => page.locator(`.tile${which}`).count();
  await until(async () => (await tiles()) === 12);
  assert(!page.url().includes("sign-in"));

  drupe("cordon", "shed-2");
  await page.locator(".tile.idle", { hasText: "shed-2" }).waitFor();
  await page.getByLabel("Group by").selectOption("site");
  assert.deepEqual(await page.locator(".group h2").allTextContents(), ["site=barn5", "site=field4", "site=shed3"]);
  await photograph(page, "fleet");
  await page.getByRole("button", { name: "Not ready" }).click();
  assert.deepEqual(await page.locator(".tile b").allTextContents(), ["field-3"]);
  await page.getByRole("button", { name: "Not ready" }).click();
  await page.getByLabel("Filter").fill("nonesuch");
  await see(page, "No board matches");
  await page.getByLabel("Filter").fill("site=barn ssd!=false");
  await page.reload();
  await until(async () => (await tiles()) === 2);

  await page.getByLabel("Group by").focus();
  for (const key of ["Tab", "ArrowRight", "ArrowLeft", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("heading", { name: "barn-1" }).waitFor();
  await see(page, MARKUP);
  assert.equal(await page.locator(".badge").first().getAttribute("class"), "badge good");
  await page.getByRole("img", { name: /Memory: at most \d/ }).waitFor();
  await page.getByRole("row", { name: "site=barn Declared by the board" }).waitFor();
  await page.getByLabel("Set a label").fill("ssd=maybe");
  await press(page, "Set");
  await see(page, "ssd is one of true, false");
  await page.keyboard.press("Escape");
  await page.getByLabel("Set a label").fill("floor=2");
  await page.keyboard.press("Enter");
  await page.getByRole("row", { name: "floor=2 Set by an operator" }).waitFor();
  await photograph(page, "board");
  await press(page, "Remove the label floor");
  await until(() => !get("node", "barn-1").metadata.labels.floor);

  await follow(page, "Workloads");
  await see(page, "0 of 1 ready");
  await photograph(page, "workloads");
  await follow(page, "inference");
  await see(page, "would fit with accelerator=tpu");
  await follow(page, "Workloads");
  await follow(page, "database");
  await see(page, "1 updated, 0 pending");
  await page.getByRole("row", { name: /Does not fit has ssd=false/ }).first().waitFor();
  await press(page, "Show the latest lines");
  await see(page, MARKUP);
  assert.equal(await page.locator("main img").count(), 0);
  await photograph(page, "workload");

  await follow(page, "barn-1");
  await press(page, "Cordon");
  await press(page, "Uncordon");
  await until(() => !get("node", "barn-1").spec.unschedulable);
  await press(page, "Drain");
  await page.getByRole("dialog").getByText("lone has no workload").waitFor();
  await press(page, "Drain");
  await until(() => get("pods").items.map((pod) => pod.spec.nodeName ?? "").sort().join() === ",barn-2");

  await page.goto(page.url().replace("barn-1", "field-3"));
  await see(page, "field-3 is not connected");
  await page.goto(page.url().replace("field-3", "%3Cb%3E%"));
  await see(page, "not found");
});
