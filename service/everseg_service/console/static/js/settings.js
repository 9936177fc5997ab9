// Changing a class's name, layer and confidence settings.

import * as api from "./api.js";
import { catalogue } from "./catalogue.js";
import { confirmChange } from "./changes.js";
import { h } from "./dom.js";
import { named, percent } from "./format.js";
import { Problem, notify } from "./notices.js";

/** The class as the newest release has it. */
export function current(name) {
  const entry = catalogue.find(name);
  if (!entry) throw new Problem(`Release ${catalogue.newest.release} has no class “${name}”, so nothing was changed.`);
  return entry;
}

export async function storeCut(name, cut, forObjects = false) {
  const field = forObjects ? "min_instance_confidence" : "min_confidence";
  const question = () => {
    const before = current(name)[field];
    const what = forObjects ? "Its objects will be listed" : "It will be present";
    return [["Store this for ", named(name), "?"], "Store",
      h("p", {}, `${what} above ${percent(cut)} confidence, in place of ${before === null ? "the default" : percent(before)}.`)];
  };
  return told(await confirmChange(question, (seen) => api.set(current(name).id, { [field]: cut }, seen)));
}

/** Only what was typed over is sent, so that nobody else's change is undone. */
export async function edit({ name, layer }) {
  const fields = {
    name: h("input", { value: name, required: true, maxlength: 200, dir: "auto" }),
    layer: h("input", { value: layer, required: true, maxlength: 200, dir: "auto", list: "layer-names" }),
  };
  const question = () => [["Rename or move ", named(current(name).name)], "Save",
    h("label", {}, "Name", fields.name), h("label", {}, "Layer", fields.layer),
    h("p", { class: "faint" }, "Its id and its examples stay.")];
  const typed = () => Object.entries(fields).filter(([, input]) => input.value !== input.defaultValue).map(([key, { value }]) => [key, value]);
  told(await confirmChange(question, (seen) => api.set(current(name).id, Object.fromEntries(typed()), seen)));
}

export function told(change) {
  if (change) notify(change.changed ? `Release ${change.release}: ${change.change}.` : "That is how it was already.");
  return change;
}
