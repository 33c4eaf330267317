// Checks that the libraries in master/web/vendor are those that package.json pins, and that the master serves every file of the page.
// With --update, it copies the libraries from node_modules first.

import assert from "node:assert/strict";
import { copyFileSync, readdirSync, readFileSync } from "node:fs";

const COPIES = {
  "xterm.js": "@xterm/xterm/lib/xterm.mjs",
  "xterm.css": "@xterm/xterm/css/xterm.css",
  "xterm.LICENSE": "@xterm/xterm/LICENSE",
  "xterm-fit.js": "@xterm/addon-fit/lib/addon-fit.mjs",
  "xterm-fit.LICENSE": "@xterm/addon-fit/LICENSE",
  "uplot.js": "uplot/dist/uPlot.esm.js",
  "uplot.css": "uplot/dist/uPlot.min.css",
  "uplot.LICENSE": "uplot/LICENSE",
};

process.chdir(`${import.meta.dirname}/../..`);
for (const [name, source] of Object.entries(COPIES)) {
  const [copy, original] = [`master/web/vendor/${name}`, `node_modules/${source}`];
  if (process.argv.includes("--update")) copyFileSync(original, copy);
  assert(readFileSync(copy).equals(readFileSync(original)), `${copy} differs from its package; run \`npm run vendor\``);
}

const LIST = "master/server/src/api/web/files.rs";
const served = readdirSync("master/web", { recursive: true }).filter((name) => /\.(js|css|html|svg|LICENSE)$/.test(name));
assert.deepEqual(served.filter((name) => !readFileSync(LIST, "utf8").includes(`"${name}"`)), [], `add these files to ${LIST}`);
