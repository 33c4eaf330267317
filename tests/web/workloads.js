// Looks at each kind of workload, a crash, a long log, a shell and a network path. Then the master freezes.

import assert from "node:assert/strict";
import { readlinkSync } from "node:fs";
import { apply, browse, drupe, follow, get, go, photograph, press, row, see, until, useShell } from "./browser.js";

const master = Number(process.argv[2]);
const template = (script, labels, more = {}) => ({
  metadata: { labels },
  spec: { terminationGracePeriodSeconds: 1, containers: [{ name: "main", image: process.env.IMAGE, command: ["sh", "-c", script] }], ...more },
});
const object = (apiVersion, kind, name, spec) => ({ apiVersion, kind, metadata: { name }, spec });
const work = (kind, name, script, labels, more = {}) =>
  object("apps/v1", kind, name, { selector: { matchLabels: labels }, template: template(script, labels), ...more });
const failing = { backoffLimit: 0, template: template("exit 4", {}, { restartPolicy: "Never" }) };
const ONCE = "if [ -e /once/ran ]; then echo second run; sleep 9999; else touch /once/ran; echo out of feed; exit 7; fi";
const crash = template(ONCE, {}, { volumes: [{ name: "once", emptyDir: {} }] }).spec;
crash.containers[0].volumeMounts = [{ name: "once", mountPath: "/once" }];
const LONG = "i=0; while [ $i -lt 400 ]; do printf '%01000d\\n' $i; i=$((i+1)); done; echo the end; until [ -e /tmp/go ]; do sleep 1; done; echo went on; sleep 9999";

apply({ apiVersion: "v1", kind: "List", items: [
  work("Deployment", "wordy", LONG, { tier: "back" }),
  work("StatefulSet", "db", "echo I am the db; sleep 9999", { tier: "back", app: "db" }, { serviceName: "db" }),
  object("v1", "Service", "db", { selector: { app: "db" }, ports: [{ port: 80 }] }),
  work("Deployment", "greedy", "true", {}, {
    selector: { matchExpressions: [{ key: "app", operator: "Like", values: ["gr*"] }] },
    template: { metadata: { labels: { app: "greedy" } }, spec: { containers: [{ name: "main", image: "none", resources: { requests: { memory: "898010Mi" } } }] } },
  }),
  object("v1", "Pod", "hen", crash),
  object("batch/v1", "Job", "migrate", failing),
  object("batch/v1", "CronJob", "nightly", { schedule: "0 3 1 1 *", jobTemplate: { spec: failing } }),
  ...Array.from({ length: 110 }, (_, i) => work("Deployment", `a-${i}`, "true", { app: `a-${i}` }, { replicas: 0 })),
] });
await until(() => get("pods").items.filter(({ status }) => status.containerStatuses?.[0]?.ready).length === 3);
await until(() => get("pod", "hen").status.containerStatuses[0].restartCount === 1 && drupe("get", "jobs").includes("Failed"));

await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  await follow(page, "Workloads");
  await see(page, "And 16 more");
  assert.deepEqual((await page.locator("tbody a").allTextContents()).slice(0, 2), ["greedy", "migrate"]);
  await follow(page, "greedy");
  await row(page, /greedy-.* Pending/).waitFor();
  await see(page, "877 GiB");
  assert.doesNotMatch(await page.locator("main").innerText(), /898010|`/);
  await follow(page, "Workloads");
  await follow(page, "migrate");
  await see(page, "main exited with 4");
  await photograph(page, "job");
  await go(page, "#/cronjobs/default/nightly");
  await see(page, "Runs at 0 3 1 1 *");
  await press(page, "Suspend");
  await see(page, "Suspended");
  assert.equal(get("cronjob", "nightly").spec.suspend, true);
  await photograph(page, "cronjob");
  await go(page, "#/statefulsets/default/db");
  await row(page, /db-0 Running/).waitFor();
  await see(page, "Rolled out");

  // The selector of wordy matches the pod of db too.
  await go(page, "#/deployments/default/wordy");
  await row(page, /wordy-.* Running/).waitFor();
  assert.equal(await page.getByRole("link", { name: "db-0" }).count(), 0);

  await follow(page, "pi");
  await follow(page, "main exited with 7");
  await see(page, "out of feed");
  await useShell(page, "echo $((6 * 7)) eggs; stty size", "42 eggs");
  await page.locator(".xterm-rows").getByText(/^\d+ 1\d\d\s*$/).waitFor();
  await photograph(page, "pod");
  await page.keyboard.press("Shift+Tab");
  assert.equal(await page.locator(":focus").innerText(), "Open a shell");
  await page.keyboard.press("Tab");
  await page.keyboard.type("exit 3\n");
  await see(page, "ended with code 3");

  await go(page, "#/boards/pi/logs");
  await see(page, "I am the db");
  const wordy = get("pods").items.find(({ metadata }) => metadata.name.startsWith("wordy")).metadata.name;
  await page.getByLabel("Log of").selectOption({ label: `${wordy} / main` });
  await see(page, "the end");
  assert(!(await page.getByRole("log").innerText()).includes("I am the db"));
  drupe("exec", wordy, "--", "touch", "/tmp/go");
  await see(page, "went on");
  await page.getByLabel("Log of").selectOption({ label: "The board's agent" });
  await see(page, "These are the latest lines");
  await photograph(page, "logs");

  await follow(page, "Terminal");
  await page.getByLabel("Shell in").selectOption({ label: "The board itself, as root" });
  await useShell(page, "echo $((6 * 7)) $(readlink /proc/self/ns/pid)", `42 ${readlinkSync("/proc/self/ns/pid")}`);
  await photograph(page, "terminal");

  await follow(page, "Network");
  await page.getByLabel("From the pod").selectOption({ label: "hen" });
  await page.getByLabel("To the Service").selectOption("db.default");
  await press(page, "Check the path");
  await see(page, "The pod does not reach all of the Service");
  await row(page, /Endpoints Passed/).waitFor();
  await photograph(page, "network");

  const viewer = await open(drupe("--kubeconfig", "ada.kubeconfig", "dashboard"));
  await viewer.locator(".tile").click();
  await row(viewer, /hen Running/).waitFor();
  await see(viewer, "Pods in the namespaces that you may not see are hidden");
  assert.deepEqual(await viewer.locator("main button, .tabs a").allTextContents(), ["Overview", "Variables", "Logs"]);
  await viewer.close();

  await follow(page, "Fleet");
  await page.locator(".tile.good").waitFor();
  process.kill(master, "SIGSTOP");
  await see(page, "The master has not answered in 10 seconds");
  await page.locator("main.stale").waitFor();
  await photograph(page, "frozen");
  process.kill(master, "SIGCONT");
  await page.locator("main:not(.stale)").waitFor();
});
