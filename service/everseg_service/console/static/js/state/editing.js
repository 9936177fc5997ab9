// Changing an example's labels, and going back. Undoing is one more edit, so nothing is ever lost by it.

import { notify } from "../notices.js";
import * as api from "../server/api.js";
import { photoKey, shownLabels } from "./examples.js";
import { applied, clashes, fingerprint, fromServer, replacing } from "./labels.js";
import { submit } from "./outbox.js";
import { store } from "./store.js";

/** Gives `{saved, undo}`: a promise of whether the server has it, and a way to take back just this change. */
export function edit(target, change) {
  const key = photoKey(target);
  const [{ size, trail }, before] = [store.photos.get(key), shownLabels(key)];
  const after = applied(change, before, size);
  if (fingerprint(after) === fingerprint(before)) return { saved: Promise.resolve(true), undo: () => {} };
  Object.assign(trail, { past: [...trail.past, before], future: [] });
  return { saved: submit(target, change), undo: () => takeBack(target, replacing(after, before)) };
}

function takeBack(target, change) {
  const key = photoKey(target);
  if (!clashes(change, shownLabels(key))) return edit(target, change);
  notify(`${store.photos.get(key).example.name} has been changed since, so that was not taken back. Undo, under Teach, goes back step by step.`);
}

/** `fields` take the place of what the user sees now. */
export function relabel(target, fields) {
  const labels = shownLabels(photoKey(target));
  return edit(target, replacing(labels, { ...labels, removed: false, ...fields }));
}

/** `way` is "past" or "future". */
export const canTravel = (target, way) => store.photos.get(photoKey(target))?.trail[way].length > 0;

/** A step of the trail is labels, or the number of a version that the server holds. */
export async function travel(target, way) {
  const key = photoKey(target);
  const { trail } = store.photos.get(key);
  const step = trail[way].at(-1);
  const labels = typeof step === "number" ? await fetched(target, step) : step;
  if (!labels || store.photos.get(key)?.trail !== trail || trail[way].at(-1) !== step) return;
  const now = shownLabels(key);
  trail[way].pop();
  trail[way === "past" ? "future" : "past"].push(now);
  await submit(target, replacing(now, labels));
}

async function fetched({ name, photo }, version) {
  const answer = await api.example(name, photo, version);
  return { ...fromServer(answer), removed: answer.example.state === "removed" };
}
