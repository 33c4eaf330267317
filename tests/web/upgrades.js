// Finds an upgrade that has failed on a board, and pauses it.

import assert from "node:assert/strict";
import { browse, drupe, get, photograph, press, row, see } from "./browser.js";

await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  await page.getByRole("listitem").filter({ hasText: /Halted.*1 upgrade/ }).getByRole("link", { name: "agent" }).click();
  await see(page, `Upgrade to ${process.argv[2]}`);
  await row(page, /pi Failed .*key/).waitFor();
  await row(page, `${get("node", "pi").status.nodeInfo.kubeletVersion} 1 pi`).waitFor();
  await photograph(page, "upgrades");
  await press(page, "Pause");
  await page.getByRole("button", { name: "Resume" }).waitFor();
  assert.equal(get("upgrade", "agent").spec.paused, true);
});
