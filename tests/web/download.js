// Downloads a card's file from the page, for a board that then boots with it.

import { browse, drupe, follow, press } from "./browser.js";

await browse(async (open) => {
  const page = await open(drupe("dashboard"));
  await follow(page, "Add a board");
  await page.getByLabel("Labels").fill("site=barn");
  await press(page, "Make a token");
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download drupe.toml")]);
  await download.saveAs("drupe.toml");
});
