// For `make scale`: prints the seconds until all boards show, until they are grouped, and until a change shows.

import { browse, drupe, photograph } from "./browser.js";

await browse(async (open) => {
  const seconds = [];
  const time = async (work) => {
    const start = performance.now();
    await work();
    await page.evaluate(() => new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))));
    seconds.push((performance.now() - start) / 1000);
  };
  const [link, page] = [drupe("dashboard"), await open("about:blank")];
  const holds = (selector, count) => page.waitForFunction(([it, n]) => document.querySelectorAll(it).length === n, [selector, count]);
  await time(() => page.goto(link).then(() => holds(".tile", Number(process.argv[2]))));
  await time(() => page.evaluate(() => {
    const select = document.querySelector("select");
    select.value = "arch";
    select.dispatchEvent(new Event("change"));
  }));
  drupe("cordon", "sim-0");
  await time(() => holds(".tile.idle, .tile.warn", 1));
  await photograph(page, "large");
  drupe("uncordon", "sim-0");
  console.log(JSON.stringify(seconds));
});
