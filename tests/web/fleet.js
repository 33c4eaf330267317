// Goes from the fleet's page to a board and a workload. `barn-1` puts markup in all the text that
// it can send.

import assert from "node:assert/strict";
import { answer, apply, browse, drupe, follow, get, go, photograph, press, row, see, until } from "./browser.js";

const MARKUP = "<img src=x onerror=alert(1)>";

await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  const tiles = (which = "") => page.locator(`.tile${which}`).count();
  await until(async () => (await tiles()) === 12);
  assert(!page.url().includes("sign-in"));

  drupe("cordon", "shed-2", "field-3");
  await page.locator(".tile.idle", { hasText: "shed-2" }).waitFor();
  await page.getByRole("button", { name: "2 Cordoned" }).waitFor();
  await page.locator(".tile.bad", { hasText: /since .*\d\d:\d\d/ }).waitFor();
  const wrong = page.getByRole("region", { name: "What is wrong" });
  for (const line of [/Not ready.*field-3/, /DataDiskMissing.*barn-4/, /Down.*inference/, /No board fits.*inference-/]) {
    await wrong.getByRole("listitem").filter({ hasText: line }).waitFor();
  }
  await page.keyboard.press("/");
  assert(await page.getByLabel("Filter").evaluate((input) => input === document.activeElement && input.value === ""));
  for (const [filter, count] of [["ssd", 2], ["SSD", 2], ["ssd = true", 2], ["!ssd", 10], ["! SSD barn", 3], ["site == Shed", 3], ["", 12]]) {
    await page.getByLabel("Filter").fill(filter);
    assert.equal(await tiles(), count, filter);
  }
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
  for (const key of ["Tab", "Tab", "Tab", "ArrowRight", "ArrowLeft", "Enter"]) await page.keyboard.press(key);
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
  // The second click of a slow double click lands on the next label's button.
  drupe("label", "node", "barn-1", "floors=3");
  await row(page, "floors=3").waitFor();
  await press(page, "Remove the label floor");
  await row(page, "floor=2").waitFor({ state: "detached" });
  await page.getByRole("button", { name: "Remove the label floors" }).dispatchEvent("click", { detail: 2 });
  await page.getByLabel("Set a label").fill("door=red");
  await press(page, "Set");
  await row(page, "door=red").waitFor();
  assert.equal(get("node", "barn-1").metadata.labels.floors, "3");

  await follow(page, "Workloads");
  await see(page, "0 of 1 ready");
  await photograph(page, "workloads");
  await follow(page, "inference");
  await see(page, "would fit with accelerator=tpu");
  await follow(page, "Workloads");
  await follow(page, "database");
  await see(page, "1 updated, 0 pending");
  await page.getByRole("row", { name: /Does not fit has ssd=false/ }).first().waitFor();
  await press(page, "Show the log");
  await see(page, MARKUP);
  assert.equal(await page.locator("main img").count(), 0);
  await photograph(page, "workload");

  await follow(page, "barn-1");
  await press(page, "Cordon");
  await press(page, "Uncordon");
  await until(() => !get("node", "barn-1").spec.unschedulable);
  drupe("cordon", "barn-2");
  await press(page, "Drain");
  await see(page, "1 pod would have no board");
  await photograph(page, "drain");
  await answer(page, "Cancel");
  drupe("uncordon", "barn-2");
  await press(page, "Drain");
  await see(page, "From barn-1 to barn-2");
  await see(page, "lone has no workload");
  apply({ apiVersion: "v1", kind: "Pod", metadata: { name: "late" }, spec: { nodeName: "barn-1", hostNetwork: true, containers: get("pod", "lone").spec.containers } });
  await answer(page, "Drain");
  await see(page, "late has no workload");
  await answer(page, "Drain");
  await page.goBack();
  await see(page, "Evicted: 3 pods");
  await answer(page, "Close");
  await until(() => get("pods").items.map((pod) => pod.spec.nodeName ?? "").sort().join() === ",barn-2");

  await follow(page, "Fleet");
  await press(page, "Table");
  const names = () => page.locator("tbody a").allTextContents();
  await press(page, "State");
  assert.deepEqual((await names()).slice(0, 2), ["field-3", "barn-4"]);
  await press(page, "Board");
  await press(page, "Board");
  assert.equal((await names())[0], "shed-3");
  await page.getByLabel("Select all").check();
  await page.getByLabel("Filter").fill("site=field");
  await page.getByLabel("Select field-4").press("Space");
  await see(page, "3 boards selected");
  await photograph(page, "table");
  const setLabel = async (label) => {
    await press(page, "Set a label");
    await page.locator("dialog input:focus").waitFor();
    await page.keyboard.type(`${label}\n`);
  };
  await setLabel("crop=oats");
  await until(() => get("nodes", "-l", "crop=oats").items.map(({ metadata }) => metadata.name).join() === "field-1,field-2,field-3");
  await setLabel("ssd=maybe");
  await see(page, "That failed on 3 of 3 boards");
  await answer(page, "Close");
  await press(page, "Cordon");
  await answer(page, "Cordon");
  await until(() => get("nodes", "-l", "crop=oats").items.every(({ spec }) => spec.unschedulable));

  // Only the board that is offline is told to reboot, because the others run on the test's own machine.
  await go(page, "#/boards/field-3");
  await page.getByRole("heading", { name: "field-3" }).waitFor();
  await see(page, "field-3 is not connected");
  await press(page, "Reboot");
  await answer(page, "Reboot");
  await see(page, "Told to reboot");
  const { metadata, status } = get("node", "field-3");
  assert.equal(metadata.annotations["drupe.io/reboot"], status.nodeInfo.bootID);
  await photograph(page, "offline");
  drupe("delete", "node", "field-3");
  await see(page, "The board field-3 was not found");
  await go(page, "#/boards/%3Cb%3E%");
  await see(page, "The board %3Cb%3E% was not found");
  for (const hash of ["#/boards", "#/pods/default", "#/constructor"]) {
    await follow(page, "Upgrades");
    await see(page, "To start an upgrade");
    await go(page, hash);
    await see(page, "There is no such page");
  }
});
