// Two tabs of one browser share a session.

import assert from "node:assert/strict";
import { browse, drupe, press, see } from "./browser.js";

await browse(async (open) => {
  const first = await open(drupe("dashboard"));
  await see(first, "No boards yet");
  const [second] = await Promise.all([first.waitForEvent("popup"), first.evaluate(() => void window.open(location.href))]);
  await see(second, "No boards yet");

  await press(first, "Sign out");
  await see(first, "drupe dashboard");
  await see(second, "drupe dashboard");
  assert.equal(await second.locator("nav").isVisible(), false);

  await first.goto(drupe("dashboard"));
  await see(second, "No boards yet");
});
