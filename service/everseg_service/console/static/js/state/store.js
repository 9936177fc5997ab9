// All that the console knows of the server, and of what is on its way there. Pages only draw from it.
// A value here is replaced, never changed in place, so that a page can tell what is new.

import { nameKey } from "../format.js";

export const store = {
  /** "opening", "ok", "lost", or "refused" for want of an API key. */
  connection: "opening",
  hasToken: false,
  hasKey: false,
  /** How many times the user has signed out. Pages drop their photos when it grows. */
  signOuts: 0,
  /** How many times the server has been polled. What failed is tried again when it grows. */
  polls: 0,

  /** The release that the server answers from, and the alias that it follows, if any. */
  live: null,
  follows: null,
  /** Newest first. */
  releases: [],
  aliases: [],
  /** The classes and taggers of the newest release, which every change applies to. */
  classes: [],
  taggers: [],

  /** The counts of every class that has examples. */
  sets: [],
  /** The class that Teach has open, and the digest of the photo in its painter. */
  className: sessionStorage.getItem("everseg-class") ?? "",
  selected: sessionStorage.getItem("everseg-photo"),
  /** The class that Review has open. */
  reviewName: "",
  /** By name key, a class's examples as the server lists them. */
  listings: new Map(),
  /** By `photoKey`, what the server holds: `{example, info, size, labels, trail}`, and `isOwn` if this tab saved it. */
  photos: new Map(),

  /** The outbox: the edits that the server has not confirmed, oldest first. */
  edits: [],
  /** By `photoKey`, why its edits are not saved. */
  troubles: new Map(),

  /** This tab's training job. See `jobs.js`. */
  job: null,
};

const listeners = [];
let isScheduled = false;

export const subscribe = (listener) => listeners.push(listener);

export function onSignOut(listener) {
  let { signOuts } = store;
  subscribe(() => signOuts < store.signOuts && ((signOuts = store.signOuts), listener()));
}

/** Listeners are called once for all the changes made in one tick. */
export function update(changes) {
  if (Object.entries(changes).every(([name, value]) => store[name] === value)) return;
  Object.assign(store, changes);
  if (isScheduled) return;
  isScheduled = true;
  queueMicrotask(() => {
    isScheduled = false;
    for (const listener of listeners) listener();
  });
}

/** Returns `old` itself if nothing differs, so that a poll redraws nothing. */
export const fresh = (old, next) => (JSON.stringify(old) === JSON.stringify(next) ? old : next);

/** A copy of `map` with this entry or, for `undefined`, without the key. */
export function withEntry(map, key, value) {
  if (map.get(key) === value) return map;
  const copy = new Map(map).set(key, value);
  if (value === undefined) copy.delete(key);
  return copy;
}

export const newest = () => store.releases[0];
export const releaseInfo = (number) => store.releases.find(({ release }) => release === number);
export const findClass = (name) => store.classes.find((entry) => nameKey(entry.name) === nameKey(name));

/** The time tells apart two registries' releases of one number. */
export const identity = (info) => info && `${info.release}/${info.time}`;
