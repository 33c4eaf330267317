// Tests signing in and out, a viewer's permissions, and what another site can do.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { browse, drupe, follow, go, press, see } from "./browser.js";

async function serveLocally() {
  const relay = spawn("drupe", ["dashboard", "--local"], { stdio: ["ignore", "pipe", "ignore"] });
  return [relay, String((await once(relay.stdout, "data"))[0]).trim()];
}

await browse(async (open) => {
  const link = drupe("--kubeconfig", "ada.kubeconfig", "dashboard");
  const ada = await open(link);
  await follow(ada, "Workloads");
  await see(ada, "Nothing runs yet");
  await see(ada, "only the namespaces that you may see");
  assert.deepEqual(await ada.getByRole("link").allTextContents(), ["Drupe", "Fleet", "Workloads"]);
  await go(ada, "#/pods/private/hidden");
  await see(ada, "You may not see the namespace private");
  await go(ada, "#/deploy");
  await see(ada, "You may not deploy");
  await go(ada, "#/settings");
  await see(ada, "Only an administrator may change these");
  assert(await ada.getByRole("switch", { name: "All users" }).isDisabled());
  const ask = (path, isSignedIn = true) => ada.evaluate(async ([path, isSignedIn]) => {
    const response = await fetch(path, { headers: isSignedIn ? { Authorization: `Bearer ${localStorage.getItem("drupe-session")}` } : {} });
    return response.ok ? response.json() : response.status;
  }, [path, isSignedIn]);
  assert.deepEqual(await ask("api/overview"), { morePods: 0, troubles: [], workloads: [] });
  assert.deepEqual([await ask("api/pods?kind=Pod&namespace=private&name=hidden"), await ask("api/overview", false), await ask("nonesuch.js")], [403, 401, 404]);
  await see(await open(link), "This link has been used");
  drupe("user", "revoke", "ada");
  await see(ada, "drupe dashboard");

  const [relay, local] = await serveLocally();
  const admin = await open(local, { ignoreHTTPSErrors: false });
  await see(admin, "No boards yet");
  const token = await admin.evaluate(() => localStorage.getItem("drupe-session"));
  const { origin } = new URL(local);
  const status = async (path, method = "GET") => (await fetch(origin + path, { method, headers: { Authorization: `Bearer ${token}` } })).status;
  assert.deepEqual([await status("/api/v1/nodes"), await status("/apis/drupe.io/v1/sign-in", "POST")], [200, 403]);

  const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end(`<iframe src="${origin}/ui/"></iframe><form method=post action="${origin}/ui/session"></form>`));
  await once(site.listen(0, "127.0.0.1"), "listening");
  const other = await open(`http://127.0.0.1:${site.address().port}`);
  assert.equal(await other.frames()[1].locator("nav").count(), 0);
  await other.locator("form").evaluate((form) => form.submit());
  await see(other, "requests from other sites are refused");
  site.close();

  await follow(admin, "Workloads");
  await see(admin, "hidden");
  await press(admin, "Sign out");
  await see(admin, "drupe dashboard");
  assert.equal(await status("/api/v1/nodes"), 401);

  relay.kill();

  const [another, secondLink] = await serveLocally();
  const last = await open(secondLink);
  await see(last, "No boards yet");
  const session = await last.evaluate(() => localStorage.getItem("drupe-session"));
  another.kill("SIGINT");
  await see(last, "The master cannot be reached");
  const headers = { Authorization: `Bearer ${session}` };
  assert.equal((await last.request.get("https://127.0.0.1:6443/api/v1/nodes", { headers })).status(), 401);
});
