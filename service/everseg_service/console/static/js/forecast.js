// What a rollback or a class file would undo besides the class's version: its answers, and its stored settings.

import { h } from "./dom.js";
import { count, named, percent } from "./format.js";

const SETTINGS = {
  min_confidence: ["confidence", percent],
  min_instance_confidence: ["confidence for objects", percent],
  min_area: ["least area", (pixels) => count(pixels, "pixel")],
};

/** Turn the server's forecast, a `Promise`, into notes. A damaged registry must not block a change that may repair it. */
export const sideEffects = (forecast) => forecast.then(({ classes }) => classes.map(note), (error) => {
  if (error.code !== "registry_damaged") throw error;
  return h("p", { class: "note" }, "The registry is damaged, so it cannot say which answers and settings this would undo.");
});

function note({ before, after, set_aside: photos }) {
  const lines = [
    photos > 0 && `The labels and answers of ${count(photos, "photo")} will be set aside. You can restore them under Teach.`,
    ...Object.entries(before && after ? SETTINGS : {}).map(([field, [what, text]]) => {
      if (before[field] === after[field]) return null;
      if (before[field] === null) return `Its ${what} will be set to ${text(after[field])}.`;
      return `Its stored ${what} of ${text(before[field])} will ${after[field] === null ? "be cleared" : `become ${text(after[field])}`}.`;
    }),
  ].filter(Boolean);
  return lines.length > 0 && h("p", { class: "note" }, h("strong", {}, named((before ?? after).name)), `: ${lines.join(" ")}`);
}
