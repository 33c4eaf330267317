// The Workloads page says how many pods it leaves out.

import { apply, browse, drupe, go, see } from "./browser.js";

const spec = { containers: [{ name: "main", image: "none" }] };
const pod = (_, number) => ({ apiVersion: "v1", kind: "Pod", metadata: { name: `pod-${number}` }, spec });
apply({ apiVersion: "v1", kind: "List", items: Array.from({ length: 2003 }, pod) });

await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  await see(page, "No boards yet");
  await go(page, "#/workloads");
  await see(page, "Pods without a workload that are not listed: 3.");
});
