// The volumes on a board, with their sizes.

import { callBoard, list, nodePath } from "../api.js";
import { badge, card, fill, h, note, prose, table } from "../dom.js";
import { repeat } from "../refresh.js";
import { messageOf, size } from "../text.js";

/** @import { Context } from "../main.js" */

/** @param {string} node @param {Context} context */
export async function volumes(node, { signal }) {
  const content = h("div", {}, note("Asking the board…"));
  // The board reads every folder to measure it, so it is asked seldom.
  repeat(120, signal, async () => {
    const all = await list("/api/v1/persistentvolumes", signal);
    /** @type {{ items: { volume: string, bytes: number }[], error?: string }} */
    const { items, error } = await callBoard(`${nodePath(node)}/volumes`, signal)
      .then((response) => response.json(), (error) => ({ items: [], error: messageOf(error) }));
    const sizes = new Map(items.map(({ volume, bytes }) => [volume, size(bytes)]));
    const rows = all.filter(({ metadata, cells }) => cells.Node === node || sizes.has(metadata.name)).map(({ metadata: { name }, cells }) =>
      [cells.Claim || name, badge(cells.Status === "Bound" ? "good" : "idle", cells.Status), sizes.get(name), cells.StorageClass, name, cells.Age]);
    fill(content, table(["Claim", "State", "Size", "Class", "Volume", "Age"], rows, "There are no volumes on this board."), error && note(prose(`No sizes: ${error}`)));
  }, (message) => message && fill(content, note(prose(message))));
  return [card("Volumes", content, note(prose("`drupe volume` backs up, restores and moves them.")))];
}
