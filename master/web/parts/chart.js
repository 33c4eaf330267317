// Draws a board's recent readings, with uPlot.

import { callBoard } from "../api.js";
import { fill, h, loadStyle, note, prose } from "../dom.js";
import { repeat } from "../refresh.js";
import { size, some, when } from "../text.js";

/**
 * @typedef {{ full?: number, values?: number[] }} Series
 * @typedef {{ stepSeconds: number, cpuMillis?: Series, memoryMib?: Series, diskMib?: Series, celsius?: Series }} History
 * @typedef {{ values: number[], top: number, words: (value: number) => string, scale: string }} Readings
 */

const MAX_READINGS = 1000;
const HEIGHT = 96;
/** The time axis covers at least this many seconds, so that its marks are whole minutes. */
const MIN_SPAN = 600;

/** @param {typeof import("../vendor/uplot.js").default} Plot @param {string} title @param {AbortSignal} signal */
function chart(Plot, title, signal) {
  /** @type {Readings} */
  let readings = { values: [], top: 1, words: String, scale: "" };
  const [figures, canvas] = [h("p"), h("div", { role: "img" })];
  const element = h("figure", { className: "card chart" }, h("figcaption", {}, title), figures, canvas);
  // A canvas cannot read the style sheet's variables, so it takes the colours of elements.
  const colour = (/** @type {"color" | "borderTopColor" | "backgroundColor" | "outlineColor"} */ name) => () => getComputedStyle(canvas)[name];

  /** Shows the reading under the pointer, or else the latest. @param {number | null} [index] */
  function caption(index) {
    const value = readings.values.at(index ?? -1);
    const detail = typeof index === "number" ? `at ${when(plot.data[0][index] * 1000)}` : readings.scale;
    fill(figures, h("b", {}, value === undefined ? "–" : readings.words(value)), h("small", {}, value === undefined ? "no sensor" : detail));
  }

  const plot = new Plot({
    width: 200,
    height: HEIGHT,
    padding: [4, 14, 0, 14],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: { x: { range: (_, start, end) => [Math.min(start, end - MIN_SPAN), end] }, y: { range: () => [0, readings.top || 1] } },
    axes: [
      { size: 24, gap: 2, space: 60, stroke: colour("color"), ticks: { show: false }, grid: { stroke: colour("borderTopColor"), width: 1 }, values: (_, times) => times.map((time) => when(time * 1000)) },
      { show: false },
    ],
    series: [{}, { stroke: colour("outlineColor"), width: 2, fill: "#d6336c22", points: { show: (self) => self.data[0].length < 3 } }],
    hooks: { setCursor: [(self) => caption(self.cursor.idx)] },
  }, [[], []], canvas);
  const sizes = new ResizeObserver(() => canvas.clientWidth && plot.setSize({ width: canvas.clientWidth, height: HEIGHT }));
  sizes.observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(), { signal });
  signal.addEventListener("abort", () => (sizes.disconnect(), plot.destroy()));

  return {
    element,
    /** @param {Readings} fresh @param {number} step The seconds between two readings. */
    update(fresh, step) {
      const values = fresh.values.slice(-MAX_READINGS);
      readings = { ...fresh, values };
      canvas.ariaLabel = `${title}: ${values.length > 0 ? `at most ${fresh.words(Math.max(...values))}` : "no readings"}`;
      canvas.classList.toggle("blank", values.length === 0);
      plot.setData([values.map((_, i) => Date.now() / 1000 - (values.length - 1 - i) * step), values]);
      caption();
    },
  };
}

/** @param {string} path The board's. @param {AbortSignal} signal */
export function charts(path, signal) {
  const element = h("div");
  /** @type {ReturnType<typeof chart>[] | undefined} */
  let all;
  const grid = h("div", { className: "charts" });
  repeat(20, signal, async () => {
    /** @type {History} */
    const { stepSeconds, cpuMillis = {}, memoryMib = {}, diskMib = {}, celsius = {} } = await (await callBoard(`${path}/history`, signal)).json();
    const [{ default: Plot }] = await Promise.all([import("../vendor/uplot.js"), loadStyle("vendor/uplot.css")]);
    if (signal.aborted) return;
    all ??= ["Processor", "Memory", "Disk", "Temperature"].map((title) => chart(Plot, title, signal));
    const [cores, mib] = [(cpuMillis.full ?? 1000) / 1000, (/** @type {number} */ value) => size(value * 2 ** 20)];
    /** @type {Readings[]} */
    const readings = [
      { values: cpuMillis.values ?? [], top: cores * 1000, words: (it) => `${Math.round(it / cores / 10)}%`, scale: `of ${some(cores, "core")}` },
      ...[memoryMib, diskMib].map(({ values = [], full = 0 }) => ({ values, top: full, words: mib, scale: `of ${mib(full)}` })),
      { values: celsius.values ?? [], top: 100, words: (it) => `${it} °C`, scale: "hot from 80 °C" },
    ];
    if (!grid.isConnected) grid.replaceChildren(...all.map((it) => it.element));
    if (!grid.isConnected) element.replaceChildren(grid);
    all.forEach((it, i) => it.update(readings[i], stepSeconds));
  }, (message) => message && fill(element, note(prose(`No readings: ${message}`))));
  return element;
}
