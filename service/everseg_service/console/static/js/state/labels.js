// One photo's labels, and the changes that can be made to them.
// Labels are `{kind, objects, separate, rejected, void, correction, removed}`, at the photo's own pixels.
// A change is plain data, `{type, ...}`, so that it can be stored, and made again on top of someone else's.

import { fingerprintOf, isSame, minus, overlaps, plus } from "../masks/algebra.js";
import { EMPTY, fromRle, toRle } from "../masks/rle.js";

export const BLANK = { kind: "unlabelled", objects: [], separate: true, rejected: EMPTY, void: EMPTY, correction: false, removed: false };

export const isSetAside = ({ state }) => state !== "pending" && state !== "accepted";

const CHANGES = {
  /** A new object, in place of `earlier` if that is given. What is drawn as the class is no longer rejected. */
  put: (labels, { mask, earlier = EMPTY }) => ({
    ...labels,
    objects: [...labels.objects.filter((one) => !isSame(one, earlier) && !isSame(one, mask)), mask],
    rejected: minus(labels.rejected, mask),
  }),
  /** A stroke joins the last object that it touches. A stroke that touches none may be part of any, so it clears `separate` unless there were several. */
  paint(labels, { mask }) {
    const earlier = labels.objects.findLast((one) => overlaps(one, mask));
    if (earlier) return CHANGES.put(labels, { mask: plus(earlier, mask), earlier });
    return { ...CHANGES.put(labels, { mask }), separate: labels.separate && labels.objects.length > 1 };
  },
  erase: (labels, { mask }) => ({ ...labels, objects: labels.objects.map((one) => minus(one, mask)), rejected: minus(labels.rejected, mask) }),
  /** `add` and `drop` work on whole objects. */
  add: (labels, { masks, separate }) => ({ ...labels, objects: [...labels.objects, ...masks], separate: labels.separate && separate }),
  drop: (labels, { masks }) => ({ ...labels, objects: labels.objects.filter((one) => !masks.some((mask) => isSame(one, mask))) }),
  /** Rejecting the last object of a fully labelled photo makes the photo a negative. */
  reject(labels, { mask }) {
    const rest = { ...CHANGES.erase(labels, { mask }), rejected: plus(labels.rejected, mask) };
    return labels.kind === "mask" && !labels.void.length ? { ...rest, kind: "negative", correction: true } : rest;
  },
  /** The first area makes the rest void, and later ones add to it. */
  area: (labels, { mask }, { width, height }) => ({
    ...labels,
    kind: "unlabelled",
    void: minus(labels.void.length ? labels.void : Uint32Array.of(0, width * height), mask),
  }),
  set: (labels, { fields }) => ({ ...labels, ...fields }),
  /** Shown as a "set" while it waits. At its turn, it becomes a "replace". */
  relabel: (labels, change) => CHANGES.set(labels, change),
  /** Replace all the labels. `clashes` first checks that they are still the ones that the user had `seen`. */
  replace: (_, change) => change.labels,
};

const results = new WeakMap();

/** Any change but a removal takes a photo that is set aside back into use. An action that waits for the server shows nothing yet. */
export function applied(change, labels, size) {
  if (!(change.type in CHANGES) || clashes(change, labels)) return labels;
  if (results.get(change)?.before !== labels) {
    results.set(change, { before: labels, after: tidy(CHANGES[change.type]({ ...labels, removed: false }, change, size)) });
  }
  return results.get(change).after;
}

export const replacing = (seen, labels) => ({ type: "replace", labels, seen: fingerprint(seen) });

/** Whether the change would overwrite labels that the user never saw. */
export const clashes = ({ type, seen, labels: wanted }, labels) => type === "replace" && ![seen, fingerprint(wanted)].includes(fingerprint(labels));

/** Normalise labels as the server does, so that the page shows what is saved. */
function tidy(labels) {
  const objects = labels.objects.every((one) => one.length) ? labels.objects : labels.objects.filter((one) => one.length);
  if (objects.length) return { ...labels, kind: "mask", objects, correction: labels.correction || labels.rejected.length > 0 };
  const kind = labels.kind === "mask" ? "unlabelled" : labels.kind;
  const { correction, removed } = labels;
  return { ...BLANK, kind, void: kind === "positive" ? EMPTY : labels.void, correction, removed };
}

/** Equal for equal labels. */
export const fingerprint = ({ kind, objects, separate, rejected, void: unsure, removed }) =>
  [kind, separate, removed, fingerprintOf([rejected, unsure, ...objects])].join();

export function fromServer({ example, labels }) {
  const read = (rle) => (rle ? fromRle(rle) : EMPTY);
  const own = labels && { objects: labels.objects.map(read), separate: labels.separate, rejected: read(labels.rejected), void: read(labels.void) };
  return { ...BLANK, ...own, kind: example.kind, correction: example.correction, removed: isSetAside(example) };
}

export function toServer({ kind, objects, separate, rejected, void: unsure, correction, removed }, size) {
  const write = (mask) => (mask.length ? toRle(mask, size) : null);
  return { kind, labels: { objects: objects.map(write), separate, rejected: write(rejected), void: write(unsure) }, correction, removed };
}
