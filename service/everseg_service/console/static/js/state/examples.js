// Sync the store's examples with the server, and derive the labels that pages show.

import { nameKey } from "../format.js";
import * as api from "../server/api.js";
import { applied, fingerprint, fromServer, isSetAside } from "./labels.js";
import { fresh, store, update, withEntry } from "./store.js";

const NONE = { name: "", version: 0, images: 0, negatives: 0, unlabelled: 0, pending: 0, set_aside: {}, examples: [] };
const BY_NAME = new Intl.Collator(undefined, { numeric: true });

const turns = { asked: 0, applied: new Map() };
const photoLists = new WeakMap();

/** A photo of a class is known by `{name, photo}`: the class's name, and the photo's digest. */
export const photoKey = ({ name, photo }) => `${photo}/${nameKey(name)}`;

export const listingOf = (name) => store.listings.get(nameKey(name)) ?? NONE;

/** Whether a version was learned from these examples, so that the next can add to it. */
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

/** The leading edits that the server saved although its reply was lost. */
export const landedEdits = ({ example, labels }, edits) =>
  edits.slice(0, 1 + edits.findLastIndex(({ sent }) => sent?.over < example.version && sent.labels === fingerprint(labels)));

const unsaved = (stored, edits) => edits.slice(landedEdits(stored, edits).length);

export const labelsAfter = (stored, edits) => unsaved(stored, edits).reduce((labels, { change }) => applied(change, labels, stored.size), stored.labels);

/** The labels that the user sees: the server's, plus the edits still in the outbox. */
export const shownLabels = (key) => store.photos.has(key) ? labelsAfter(store.photos.get(key), editsOf(key)) : undefined;

/** The newest confirmed example of a photo, from a listing or from the reply to a save. */
export function confirmedExample(target) {
  const listed = photosOf(listingOf(target.name)).find(({ photo }) => photo === target.photo);
  const saved = store.photos.get(photoKey(target))?.example;
  return saved?.version > listingOf(target.name).version ? saved : listed;
}

/** Open a class's examples. Typing another name switches class, and never renames one. */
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
    // The server knows the class by its old names too. Waiting edits keep the name that they were made under.
    const hasEdits = store.edits.some((edit) => nameKey(edit.name) === key);
    setClass(hasEdits ? store.className : listing.name, shown?.photo ?? null);
  }
  return listing;
}

export async function refreshSets() {
  update({ sets: fresh(store.sets, (await api.exampleSets()).sets) });
}

/** Load a photo's current labels. Its undo history, `trail`, starts as the server's list of versions. */
export async function loadPhoto(target, quiet = false) {
  const key = photoKey(target);
  const before = store.photos.get(key);
  const answer = await api.example(target.name, target.photo, null, quiet);
  if (store.photos.get(key) !== before || (before && !differs(answer.example, before.example))) return;
  const { example, width, height, info, versions } = answer;
  const stored = { example, info, size: { width, height }, labels: fromServer(answer) };
  stored.isOwn = landedEdits(stored, editsOf(key)).length > 0;
  stored.trail = before && stored.isOwn ? before.trail : trailOf(stored, versions, editsOf(key));
  update({ photos: withEntry(store.photos, key, stored) });
}

function trailOf(stored, versions, edits) {
  const past = [...versions.slice(0, -1), stored.labels];
  for (const { change, waits } of unsaved(stored, edits)) {
    if (!waits) past.push(applied(change, past.at(-1), stored.size));
    else if (change.type === "goto") past.push(change.step);
    else break;
  }
  return { past: past.slice(0, -1), future: [] };
}

/** A rollback or the gate sets labels aside without giving them another version. */
const differs = (one, other) => one.version !== other.version || isSetAside(one) !== isSetAside(other);

export const isNewer = (one, other) => one.version >= other.version && differs(one, other);

/** Clear the examples from the page, after signing out. */
export const forgetShown = () => update({ sets: [], listings: new Map(), photos: new Map(), signOuts: store.signOuts + 1 });

/** Drop the cached photos of a class that has been renamed. */
export function forgetPhotosOf(name) {
  const others = [...store.photos].filter(([key, { example }]) => key !== photoKey({ name, photo: example.photo }));
  update({ listings: withEntry(store.listings, nameKey(name), undefined), photos: new Map(others) });
}
