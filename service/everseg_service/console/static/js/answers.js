// Turning a photo from Try or Review into an example. Each of these gives `{saved, undo}`, or null if the user declined.

import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { count, named } from "./format.js";
import { fromRle } from "./masks/rle.js";
import * as api from "./server/api.js";
import { edit } from "./state/editing.js";
import { loadPhoto, openClass, photoKey, shownLabels } from "./state/examples.js";
import { BLANK, replacing } from "./state/labels.js";

const BACK_IN_USE = { type: "set", fields: {} };

/** The class is in the photo. That never replaces a mask. */
export async function sayYes(name, file) {
  const { target, labels } = await kept(name, file);
  return edit(target, labels.kind === "mask" ? BACK_IN_USE : replacing(labels, { ...BLANK, kind: "positive", correction: true }));
}

export async function sayNo(name, file) {
  const { target, labels } = await kept(name, file);
  const warning = h("p", {}, named(file.name), ` already has ${count(labels.objects.length, "mask")} of `, named(name),
    ", perhaps someone else's. It would become a photo without the class. You can undo that.");
  if (labels.kind === "mask" && !(await ask("Take its mask away?", "Take it away", warning))) return null;
  return edit(target, replacing(labels, { ...BLANK, kind: "negative", correction: true }));
}

/** Open it under Teach. It starts from `regions`, the model's masks, unless it has been painted already. */
export async function mend(name, file, regions, separate) {
  const { target, labels } = await kept(name, file);
  const objects = regions.map(({ mask }) => fromRle(mask));
  const start = { ...BLANK, objects, separate, void: labels.void, correction: true };
  const made = edit(target, labels.kind === "mask" ? BACK_IN_USE : replacing(labels, start));
  await openClass(name, target.photo);
  location.hash = "#teach";
  return made;
}

async function kept(name, file) {
  const target = { name, photo: (await api.keep(name, file)).photo };
  await loadPhoto(target);
  return { target, labels: shownLabels(photoKey(target)) };
}
