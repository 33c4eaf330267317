// Pauses, promotes, overrules and pins a DaemonSet's rollout, and gives one board a variable of its own.

import assert from "node:assert/strict";
import { answer, apply, browse, drupe, follow, get, go, photograph, press, row, see, until } from "./browser.js";

const MARKUP = "<b>`898010Mi`</b>";
const valve = (version) => ({
  apiVersion: "apps/v1", kind: "DaemonSet",
  metadata: { name: "valve", annotations: { "drupe.io/stages": "canary=true; wait", "drupe.io/update-lock": "true" } },
  spec: { selector: { matchLabels: { app: "valve" } }, template: { metadata: { labels: { app: "valve" } }, spec: {
    hostNetwork: true, terminationGracePeriodSeconds: 1,
    containers: [{ name: "main", image: process.env.IMAGE, command: ["sleep", "9999"], env: [{ name: "VERSION", value: version }, { name: "OFFSET", value: "0" }] }],
  } } },
});
const podOn = (node) => get("pods").items.find(({ spec }) => spec.nodeName === node).metadata.name;
const run = (node, script) => drupe("exec", podOn(node), "--", "sh", "-c", script);

/** Waits until the container has the value. It cannot be asked while it restarts. */
const holds = (node, name, value) => until(() => {
  try {
    return run(node, `echo "$${name}"`) === value;
  } catch {
    return false;
  }
});

apply(valve("1"));
await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  await go(page, "#/daemonsets/default/valve");
  await see(page, "2 updated");
  await press(page, "Pause");
  await see(page, "Paused");
  apply(valve("2"));
  await row(page, /Revision 2 .* admin/).waitFor();
  await row(page, /pi-1 Still on 1/).waitFor();
  run("pi-2", "touch /run/drupe/update.lock");
  await press(page, "Resume");
  await see(page, "Waits to be promoted");
  await row(page, /pi-1 2/).waitFor();
  await row(page, /pi-2 Still on 1/).waitFor();
  await photograph(page, "gate");
  await press(page, "Promote");
  await row(page, /Waits for .*lock.* since .* pi-2/).waitFor();
  await photograph(page, "held");
  await press(page, "Update pi-2 now");
  await answer(page, "Update now");
  await holds("pi-2", "VERSION", "2");
  await see(page, "Rolled out");

  await press(page, "Pin pi-1");
  await page.getByRole("dialog").getByLabel("Revision").selectOption("1");
  await photograph(page, "pin");
  await answer(page, "Pin");
  await holds("pi-1", "VERSION", "1");
  await press(page, "Unpin kubernetes.io/hostname=pi-1");
  await holds("pi-1", "VERSION", "2");

  await follow(page, "pi-1");
  await follow(page, "Variables");
  const set = async (name, value) => {
    await page.getByLabel("Name", { exact: true }).fill(name);
    await page.getByLabel("Value", { exact: true }).fill(value);
    await press(page, "Set for this board");
  };
  await set("OFFSET", MARKUP);
  await page.getByText(MARKUP, { exact: true }).waitFor();
  await holds("pi-1", "OFFSET", MARKUP);
  assert.equal(run("pi-2", "echo $OFFSET"), "0");
  drupe("set", "env", "daemonset/valve", "KEY=hush", "--node", "pi-1", "--secret");
  await row(page, /KEY Secret/).waitFor();
  assert.equal(get("overrides").items.length, 1);
  assert(!(await page.content()).includes("hush"));
  await photograph(page, "variables");
  await press(page, "Remove the variable OFFSET");
  await answer(page, "Remove");
  await holds("pi-1", "OFFSET", "0");
  await holds("pi-1", "KEY", "hush");

  await go(page, "#/boards/pi-2/variables");
  await page.getByRole("heading", { name: "pi-2" }).waitFor();
  await set("EXTRA", "1");
  await press(page, "Remove the variable EXTRA");
  await answer(page, "Remove");
  await row(page, /EXTRA/).waitFor({ state: "detached" });
  await until(() => get("overrides").items.length === 1);
});
