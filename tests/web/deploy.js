// Pastes a Compose file and a manifest, and takes turns with `drupe apply`.

import assert from "node:assert/strict";
import { answer, apply, browse, drupe, follow, get, photograph, press, row, see, until } from "./browser.js";

const stack = (image = process.env.IMAGE) => `name: farm
services:
  hen:
    image: ${image}
    network_mode: host
    entrypoint: [sh, -c, "true && sleep 9999 >/dev/null"]
    stop_grace_period: 1s
    environment: {API_KEY: "\${KEY}"}
    volumes: [eggs:/eggs]
volumes: {eggs: {}}
`;
const secrets = () => get("secrets").items.map(({ metadata }) => metadata.name);

await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  const plan = async (text, key = "", boards = "") => {
    await follow(page, "Workloads");
    await follow(page, "Deploy a file");
    await page.getByText("Variables, for a Compose file").click();
    await page.getByLabel("The .env file").fill(`KEY='${key}'`);
    process.env.KEY = key;
    await page.getByLabel("A manifest or a Compose file").fill(text);
    await page.getByLabel("Boards, for").fill(boards);
    await press(page, "Show the plan");
  };

  await plan(stack().replace("entrypoint", "entrypont"));
  await see(page, /Line 6: .*entrypont/);
  await photograph(page, "deploy-refused");
  await plan(stack().replace("environment:", "env_file: /etc/hostname\n    labels:"));
  await see(page, "a pasted file has no files beside it");

  await plan(stack(), "one <&> é", "site=barn");
  await row(page, /Starts.*On pi-1/).waitFor();
  assert.equal(get("daemonsets").items.length, 0);
  await photograph(page, "deploy");
  await press(page, "Deploy");
  await see(page, "Rolled out");
  assert.equal(secrets().length, 1);
  assert.doesNotMatch(apply(stack(), "--node-selector", "site=barn"), /created|configured/);

  // Without Boards, the stack must stay where it is.
  await plan(stack(), "two");
  await see(page, "farm stays on the boards that it has now");
  await page.getByLabel("A manifest or a Compose file").press("Space");
  assert.equal(await page.getByRole("button", { name: "Deploy" }).count(), 0);
  await plan(stack(), "two");
  await press(page, "Deploy");
  await row(page, /Revision 2/).waitFor();
  await until(() => drupe("rollout", "status", "daemonset/farm"));
  assert.deepEqual(get("pods").items.map(({ spec }) => spec.nodeName), ["pi-1"]);
  assert.equal(drupe("exec", get("pods").items[0].metadata.name, "--", "sh", "-c", "echo $API_KEY"), "two");
  assert.doesNotMatch(apply(stack()), /created|configured/);

  drupe("exec", get("pods").items[0].metadata.name, "--", "sh", "-c", "head -c 3145728 /dev/urandom >/eggs/laid");
  await follow(page, "pi-1");
  await follow(page, "Volumes");
  await row(page, /farm.eggs Bound 3 MiB/).waitFor();
  await photograph(page, "volumes");
  await follow(page, "Workloads");
  await follow(page, "farm");

  // The old version keeps running, which must not look as if all were well.
  apply(stack("127.0.0.1:1/missing"));
  await page.locator(".badge.bad", { hasText: "Halted" }).waitFor();
  await photograph(page, "halted");
  await follow(page, "Workloads");
  await row(page, /farm Halted/).waitFor();
  assert.equal(await page.locator(".badge.good").count(), 0);
  await follow(page, "Fleet");
  await page.getByRole("listitem").filter({ hasText: "Halted" }).getByRole("link").click();
  await press(page, "Undo");
  await answer(page, "Go back");
  await see(page, "Rolled out");
  assert.equal(get("daemonset", "farm").spec.template.spec.containers[0].image, process.env.IMAGE);

  const web = (seconds) => JSON.stringify({
    apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "web", namespace: "shop" },
    spec: { selector: { matchLabels: { app: "web" } }, template: { metadata: { labels: { app: "web" } },
      spec: { hostNetwork: true, terminationGracePeriodSeconds: 1, containers: [{ name: "main", image: process.env.IMAGE, command: ["sleep", seconds] }] } } },
  });
  await plan(web("1000"));
  await see(page, /Deployment web: .*shop/);
  await plan(`${web("1000")}\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`);
  await press(page, "Deploy");
  await see(page, "Rolled out");
  await press(page, "Pause");
  await see(page, "Paused");
  apply(web("2000"));
  await press(page, "Resume");
  await press(page, "Go back to revision 1");
  await answer(page, "Go back");
  await row(page, /Revision 3/).waitFor();
  assert.equal(get("replicasets", "-n", "shop").items.length, 2);
  assert.deepEqual(get("deployment", "web", "-n", "shop").spec.template.spec.containers[0].command, ["sleep", "1000"]);
  drupe("delete", "deployment", "web", "-n", "shop");
  await see(page, "The Deployment web was not found");
});
