// Draws one of a board's metrics, with its recent history as a line chart.

import { h } from "./dom.js";

/** @param {string} tag @param {Record<string, string>} attributes @param {...Element} children */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * @param {string} title
 * @param {number[]} values The values, oldest first. There are none if the board has no such sensor.
 * @param {number} top The value at the upper edge.
 * @param {(value: number) => string} words
 * @param {string} scale
 */
export function chart(title, values, top, words, scale) {
  const last = values.at(-1);
  const line = (values.length === 1 ? [values[0], values[0]] : values).map((value, i, all) => {
    const height = Math.max(0, Math.min(1, value / (top || 1)));
    return `${((100 * i) / (all.length - 1)).toFixed(2)},${(39 - 38 * height).toFixed(2)}`;
  });
  const peak = last === undefined ? "no readings" : `at most ${words(Math.max(...values))}`;
  return h(
    "figure",
    { className: "card chart" },
    h("figcaption", {}, title),
    h("p", {}, h("b", {}, last === undefined ? "–" : words(last)), h("small", {}, last === undefined ? "no sensor" : scale)),
    shape(
      "svg",
      { viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": `${title}: ${peak}` },
      shape("polygon", { points: ["0,40", ...line, "100,40"].join(" ") }),
      shape("polyline", { points: line.join(" ") }),
    ),
  );
}
