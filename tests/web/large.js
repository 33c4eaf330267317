// For `make scale`: prints the seconds until the first view, until the page has all boards, until they are
// grouped, and until a change shows. The page then stays open.

import { browse, drupe } from "./browser.js";

await browse(async (open) => {
  const seconds = [];
  const time = async (work, start = performance.now()) => {
    await work();
    await page.evaluate(() => new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))));
    seconds.push((performance.now() - start) / 1000);
  };
  const [link, page] = [drupe("dashboard"), await open("about:blank")];
  const counts = (tone, count) =>
    page.waitForFunction(([it, n]) => document.querySelector(`.total.${it} b`)?.textContent.replace(/\D/g, "") === n, [tone, count]);
  const start = performance.now();
  await time(() => page.goto(link).then(() => page.waitForFunction(() => document.querySelector(".tile") && document.querySelector(".well, .trouble li"))));
  await time(() => counts("good", process.argv[2]), start);
  await time(() => page.evaluate(() => {
    const select = document.querySelector("select");
    select.value = "site";
    select.dispatchEvent(new Event("change"));
  }));
  drupe("cordon", "sim-0");
  await time(() => counts("idle", "1"));
  drupe("uncordon", "sim-0");
  console.log(JSON.stringify(seconds));
  await new Promise(() => {});
});
