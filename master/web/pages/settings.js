// The Admin Settings page, with the scheduler's settings.

import { DRUPE, get, may, request, send } from "../api.js";
import { ask } from "../dialog.js";
import { card, h, note } from "../dom.js";
import { repeat } from "../refresh.js";
import { messageOf } from "../text.js";

/** @import { Context } from "../main.js" */

const PATH = `${DRUPE}/settings/cluster`;

const SWITCHES = [
  ["allowAdminsOnManagers", "Administrators may deploy on manager nodes", "Their new workloads get the toleration for masters and registry nodes."],
  ["allowUsersOnManagers", "All users and service accounts may deploy on manager nodes", "Changing this setting or the one above does not affect existing workloads."],
  ["enablePlacementOptions", "Bind each workload to its plane", "Control, data and router work then runs only on boards that are labelled for it."],
];

/** Changes a setting, after confirmation if there are warnings. Returns whether it was changed. @param {string} name @param {boolean} isOn */
async function change(name, isOn) {
  const patch = { spec: { [name]: isOn } };
  const header = (await request("PATCH", `${PATH}?dryRun=All`, patch)).headers.get("Warning") ?? "";
  const warnings = [...header.matchAll(/299 - ("(?:[^"\\]|\\.)*")/g)].map(([, quoted]) => JSON.parse(quoted));
  if (warnings.length > 0 && !(await ask("Some workloads would have no board", warnings, "Change it anyway"))) return false;
  await send("PATCH", PATH, patch);
  return true;
}

/** @param {Context} context */
export async function settings({ signal, showError }) {
  const mayChange = await may("patch", "settings");
  // This is incremented when a change starts and when it ends, so that a refresh that overlaps a change can be ignored.
  let steps = 0;
  const rows = SWITCHES.map(([name, title, effect]) => {
    const box = h("input", { type: "checkbox", role: "switch", name, disabled: true });
    box.onchange = async () => {
      const wanted = box.checked;
      steps += 1;
      const isDone = await change(name, wanted).catch((error) => ask("That did not work", [messageOf(error)]));
      [box.checked, steps] = [isDone ? wanted : !wanted, steps + 1];
    };
    return { box, element: h("label", { className: "switch" }, box, h("span", {}, h("b", {}, title), note(effect))) };
  });

  repeat(3, signal, async () => {
    const before = steps;
    /** @type {{ spec: Record<string, boolean> }} */
    const { spec } = await get(PATH, signal);
    if (steps !== before || steps % 2 === 1) return;
    for (const { box } of rows) [box.checked, box.disabled] = [spec[box.name], !mayChange];
  }, showError);
  return [h("h1", {}, "Admin Settings"), card("Scheduler", !mayChange && note("Only an administrator may change these."), rows.map(({ element }) => element))];
}
