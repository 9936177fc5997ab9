// Changing a class's name, layer and confidence settings.

import { confirmChange, told, tracked } from "./changes.js";
import { h } from "./dom.js";
import { named, percent } from "./format.js";
import * as api from "./server/api.js";

export async function storeCut(name, cut, forObjects = false) {
  const [current, field] = [tracked(name), forObjects ? "min_instance_confidence" : "min_confidence"];
  const question = () => {
    const before = current()[field];
    const what = forObjects ? "Its objects will be listed" : "It will be present";
    return [["Store this for ", named(current().name), "?"], "Store",
      h("p", {}, `${what} above ${percent(cut)} confidence, in place of ${before === null ? "the default" : percent(before)}.`)];
  };
  told(await confirmChange(question, (seen) => api.set(current().id, { [field]: cut }, seen)));
}

/** Send only the fields that the user edited. The other field follows other admins' changes. */
export async function edit(name) {
  const current = tracked(name);
  const fields = {
    name: h("input", { required: true, maxlength: 200, dir: "auto" }),
    layer: h("input", { required: true, maxlength: 200, dir: "auto", list: "layer-names" }),
  };
  const isTyped = (input) => input.value !== input.defaultValue;
  const question = () => {
    const entry = current();
    const labels = Object.entries(fields).map(([key, input]) => {
      const isContested = isTyped(input) && ![input.value, input.defaultValue].includes(entry[key]);
      if (!isTyped(input)) input.value = entry[key];
      input.defaultValue = entry[key];
      return [h("label", {}, key === "name" ? "Name" : "Layer", input),
        isContested && h("p", { class: "bad" }, `Its ${key} is now `, h("strong", {}, named(entry[key])), ". Saving overwrites that.")];
    });
    return [["Rename or move ", named(entry.name)], "Save", labels, h("p", { class: "faint" }, "Its id and its examples stay.")];
  };
  const typed = () => Object.entries(fields).filter(([, input]) => isTyped(input)).map(([key, { value }]) => [key, value]);
  told(await confirmChange(question, (seen) => api.set(current().id, Object.fromEntries(typed()), seen)));
}
