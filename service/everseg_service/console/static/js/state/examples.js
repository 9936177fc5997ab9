// Keeping the store's examples as the server has them, and what pages make of them.

import { nameKey } from "../format.js";
import * as api from "../server/api.js";
import { applied, fromServer, isSetAside } from "./labels.js";
import { fresh, store, update, withEntry } from "./store.js";

const NONE = { name: "", version: 0, images: 0, negatives: 0, unlabelled: 0, pending: 0, set_aside: {}, examples: [] };
const BY_NAME = new Intl.Collator(undefined, { numeric: true });

const turns = { asked: 0, applied: new Map() };
const photoLists = new WeakMap();

/** A photo of a class is known by `{name, photo}`: the class's name, and the photo's digest. */
export const photoKey = ({ name, photo }) => `${photo}/${nameKey(name)}`;

export const listingOf = (name) => store.listings.get(nameKey(name)) ?? NONE;

/** Whether a version was learned from them, so that the next can add to it. */
export const hasAccepted = (listing) => listing.examples.some(({ state }) => state === "accepted");

/** Each photo once, with its newest labels, in the order of their names. */
export function photosOf(listing) {
  if (!photoLists.has(listing)) {
    const photos = [...new Map(listing.examples.map((one) => [one.photo, one])).values()];
    photoLists.set(listing, photos.sort((a, b) => BY_NAME.compare(a.name, b.name) || BY_NAME.compare(a.photo, b.photo)));
  }
  return photoLists.get(listing);
}

/** The example in Teach's painter, as it is listed. */
export const selectedExample = () => photosOf(listingOf(store.className)).find(({ photo }) => photo === store.selected);

export const select = (photo) => setClass(store.className, photo);

export const editsOf = (key) => store.edits.filter((edit) => photoKey(edit) === key);

/** As the user sees them: the server's, with the edits that are still in the outbox. */
export function shownLabels(key) {
  const stored = store.photos.get(key);
  return stored && editsOf(key).reduce((labels, { change }) => applied(change, labels, stored.size), stored.labels);
}

/** Another name opens another class's examples. It never relabels these. */
export async function openClass(name, photo = null) {
  const isSame = nameKey(name) === nameKey(store.className);
  setClass(name, photo ?? (isSame ? store.selected : null));
  if (name) await refreshListing(name);
}

/** A reload comes back to the same photo. */
function setClass(className, selected) {
  for (const [key, value] of [["everseg-class", className], ["everseg-photo", selected]]) {
    if (value) sessionStorage.setItem(key, value);
    else sessionStorage.removeItem(key);
  }
  update({ className, selected });
}

export async function refreshListing(name, quiet = false) {
  const [key, turn] = [nameKey(name), ++turns.asked];
  const answer = await api.examples(name, quiet);
  if (turn < turns.applied.get(key)) return listingOf(name); // A late answer.
  turns.applied.set(key, turn);
  const listing = fresh(listingOf(name), answer);
  update({ listings: withEntry(withEntry(store.listings, key, listing), nameKey(listing.name), listing) });
  if (key === nameKey(store.className)) {
    const photos = photosOf(listing);
    const shown = selectedExample() ?? photos.find((one) => !isSetAside(one)) ?? photos[0];
    // The server knows the class by its old names too. Edits that wait go by the name that they were made under.
    const hasEdits = store.edits.some((edit) => nameKey(edit.name) === key);
    setClass(hasEdits ? store.className : listing.name, shown?.photo ?? null);
  }
  return listing;
}

export async function refreshSets() {
  update({ sets: fresh(store.sets, (await api.exampleSets()).sets) });
}

/** Take up a photo's labels as they are now. Its trail, for undoing, starts as the server's history. */
export async function loadPhoto(target, quiet = false) {
  const key = photoKey(target);
  const before = store.photos.get(key);
  const answer = await api.example(target.name, target.photo, null, quiet);
  if (store.photos.get(key) !== before || (before && !differs(answer.example, before.example))) return;
  const { example, width, height, versions } = answer;
  const stored = { example, size: { width, height }, labels: fromServer(answer), trail: { past: versions.slice(0, -1), future: [] } };
  editsOf(key).reduce((labels, { change }) => {
    stored.trail.past.push(labels);
    return applied(change, labels, stored.size);
  }, stored.labels);
  update({ photos: withEntry(store.photos, key, stored) });
}

/** A rollback or the gate sets labels aside without giving them another version. */
const differs = (one, other) => one.version !== other.version || isSetAside(one) !== isSetAside(other);

export const isNewer = (one, other) => one.version >= other.version && differs(one, other);

/** After signing out. */
export const forgetShown = () => update({ sets: [], listings: new Map(), photos: new Map() });
