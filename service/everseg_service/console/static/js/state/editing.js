// Edits to an example, with undo and redo. Undoing is one more edit, so nothing is ever lost by it.

import { editsOf, photoKey, shownLabels } from "./examples.js";
import { discard, isInOutbox } from "./outbox.js";
import { submit } from "./sending.js";
import { store } from "./store.js";

const fieldsFor = ({ name, photo }) => ({ name, photo, file: store.photos.get(photoKey({ name, photo })).example.name });

/** Edit a loaded photo. `change` is a change from `labels.js` or an action from `turns.js`. Returns the receipt. */
export function edit(target, change) {
  const receipt = submit({ ...fieldsFor(target), change });
  if (isInOutbox(receipt.edit)) store.photos.get(photoKey(target)).trail.future = [];
  return receipt;
}

/** Overwrite these `fields` of the labels that the user sees. */
export const relabel = (target, fields) => edit(target, { type: "relabel", fields });

/** Keep a file as an example, and then make `change`. Pass `photo`, the digest, if the server already has the file. */
export function keep(name, file, change = { type: "keep" }, photo = null) {
  const place = photo ? { photo } : { photo: `${file.size} ${file.name}`, upload: file, channels: file.channels };
  return submit({ name, ...place, file: file.name, change });
}

/** The photo's last edit, if it is not worked out yet. */
const lastWaiting = (key) => [editsOf(key).at(-1)].find((last) => last?.waits);

/** `way` is "past" or "future". */
export function canTravel(target, way) {
  const [key, last] = [photoKey(target), lastWaiting(photoKey(target))];
  return store.photos.get(key)?.trail[way].length > 0 || (way === "past" && Boolean(last) && last.change.type !== "goto");
}

/**
 * A step of the trail is labels, or the number of a version that the server holds.
 * An action that still waits for its turn is undone by leaving the outbox, and is then a step `{action}` of the future.
 */
export function travel(target, way) {
  if (!canTravel(target, way)) return;
  const key = photoKey(target);
  const [{ trail }, last] = [store.photos.get(key), lastWaiting(key)];
  if (way === "past" && last && last.change.type !== "goto") {
    trail.future.push({ action: last.change });
    return void discard([last]);
  }
  const step = trail[way].pop();
  if (!step.action) trail[way === "past" ? "future" : "past"].push(last?.change.step ?? shownLabels(key));
  submit({ ...fieldsFor(target), change: step.action ?? { type: "goto", step } });
}
