// An empty fleet gets a board, and then a replacement for it. The switches of the scheduler are changed.

import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { browse, drupe, follow, get, photograph, press, see, until } from "./browser.js";

const KEY = "0123456789abcdef".repeat(4);

const boot = (dir) => spawn("drupelet", ["--name", "pi", "--state-dir", dir, "--config", "run/drupe/drupelet.toml"], { stdio: "ignore" });

await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  await see(page, "No boards yet");
  await photograph(page, "empty");
  await follow(page, "Add a board");
  await page.getByLabel("Labels").fill("site=barn dataPlane=false");
  await page.getByText("Wi-Fi, for the card").click();
  await page.getByLabel("Network").fill('Café "\\n');
  await page.getByText("Wi-Fi, for the card").click();
  await press(page, "Make a token");
  await see(page, "Wi-Fi needs a country");
  await press(page, "Close");
  await page.getByLabel("Country").fill("gb");
  await page.getByLabel("Password").fill("я".repeat(36));
  await press(page, "Make a token");
  await see(page, "a Wi-Fi password has 8 to 63");
  await press(page, "Close");
  await page.getByLabel("Password").fill("wrong horse");
  await page.getByRole("button", { name: "Make a token" }).dblclick({ delay: 150 });
  await see(page, "Download drupe.toml");
  await page.getByLabel("Password").fill(KEY);
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download drupe.toml")]);
  assert.equal(get("tokens").items.length, 1);
  await download.saveAs(`card/${download.suggestedFilename()}`);
  execSync(`drupelet card --boot card --root . && grep ssid=${Buffer.from('Café "\\n').toString("hex")} run/drupe/wpa_supplicant.conf`);
  execSync(`grep psk=${KEY} run/drupe/wpa_supplicant.conf`);

  const first = boot("first");
  await until(() => drupe("get", "nodes", "-l", "site=barn").includes(" Ready"));
  const key = () => get("node", "pi").status.identity.publicKey;
  const before = key();
  first.kill();
  await once(first, "exit");
  await until(() => drupe("get", "nodes").includes("NotReady"));
  const second = boot("second");
  await page.getByRole("button", { name: "Accept" }).waitFor();
  await photograph(page, "add");
  await press(page, "Accept");
  await press(page, "Accept");
  await until(() => key() !== before && drupe("get", "nodes").includes(" Ready"));
  await press(page, "Revoke");
  await press(page, "Revoke");
  await see(page, "There are no tokens");

  await follow(page, "Admin Settings");
  const toggle = (name) => page.getByRole("switch", { name });
  const switches = () => Object.values(get("settings", "cluster").spec).filter((value) => typeof value === "boolean").join();
  await toggle("Administrators may deploy").click();
  await until(() => switches() === "true,false,false");
  await toggle("All users").press("Space");
  await until(() => switches() === "true,true,false");
  await photograph(page, "settings");
  drupe("apply", "-f", "app.json");
  await toggle("plane").click();
  await see(page, "Some workloads would have no board");
  await press(page, "Cancel");
  await until(async () => !(await toggle("plane").isChecked()));
  assert.equal(switches(), "true,true,false");
  await toggle("plane").click();
  await press(page, "Change it anyway");
  await until(() => switches() === "true,true,true");
  second.kill();
});
