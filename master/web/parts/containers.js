// The list from which a user chooses a container, or the board itself, for a log or a terminal.

import { workPath } from "../api.js";
import { h, offer } from "../dom.js";
import { ORDER } from "../text.js";

/** @import { Pod } from "./pods.js" */

/** @param {{ path: string, text: string } | false} [board] An entry for the board itself. */
export function containerChoice(board) {
  const select = h("select");
  return {
    select,
    /** Returns the API path of the pod or the board, and the container's name if it is a pod. */
    chosen() {
      const [path, container = ""] = select.value.split(" ");
      return { path, container };
    },
    /** @param {Pod[]} pods */
    update(pods) {
      const placed = pods.filter(({ cells }) => cells.Node).sort((a, b) => ORDER.compare(a.cells.Node, b.cells.Node) || ORDER.compare(a.name, b.name));
      const hasBoards = placed[0]?.cells.Node !== placed.at(-1)?.cells.Node;
      /** @type {[string, string][]} */
      const options = placed.slice(0, 1000).flatMap(({ namespace, name, cells, containers }) =>
        containers.map((it) => /** @type {[string, string]} */ ([`${workPath("pods", namespace, name)} ${it}`, `${hasBoards ? `${cells.Node}: ` : ""}${name} / ${it}`])));
      if (board) options.unshift([board.path, board.text]);
      // The choice stays when its pod goes, because its last output is still on the page.
      const kept = select.selectedOptions[0];
      if (kept && select.dataset.inUse && options.every(([value]) => value !== kept.value)) options.push([kept.value, kept.text]);
      offer(select, options);
    },
  };
}
