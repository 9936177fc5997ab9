// One photo's labels, and the edits that can be made to them. An edit gives new labels.
// Labels are `{kind, objects, separate, rejected, void}`, and a mask is its runs at the working size.

import { bitsToRuns, runsToBits } from "../runs.js";

export const hasPixels = (runs) => runs?.length > 1;

const combined = (one, other, size, rule) => {
  const [bits, others] = [runsToBits(one ?? [], size), runsToBits(other, size)];
  return bitsToRuns(bits.map((bit, index) => rule(bit, others[index])));
};
const plus = (one, other, size) => combined(one, other, size, (a, b) => a | b);

/** Gives `one` itself where nothing is taken from it, so that it is stored as it came. */
function minus(one, other, size) {
  const rest = one && combined(one, other, size, (a, b) => a & (1 - b));
  return String(rest) === String(one) ? one : rest;
}

/** What is drawn as the class is no longer rejected, and a photo with a mask shows the class. */
function withObjects(labels, objects, size, drawn) {
  objects = objects.filter(hasPixels);
  const kind = objects.length ? "mask" : labels.kind === "mask" ? "unlabelled" : labels.kind;
  return { ...labels, kind, objects, rejected: drawn ? minus(labels.rejected, drawn, size) : labels.rejected };
}

/** A new object, in place of `earlier` if that is given. */
export const putObject = (runs, earlier) => (labels, size) =>
  withObjects(labels, [...labels.objects.filter((object) => String(object) !== String(earlier)), runs], size, runs);

/** A stroke joins the last object that it touches. One that touches none may be part of any. */
export const paint = (runs) => (labels, size) => {
  const touched = labels.objects.findLast((object) => minus(object, runs, size) !== object);
  if (!touched) return { ...putObject(runs)(labels, size), separate: false };
  return putObject(plus(touched, runs, size), touched)(labels, size);
};

export const erase = (runs) => (labels, size) =>
  withObjects(labels, labels.objects.map((object) => minus(object, runs, size)), size, runs);

/** With nothing else left, the whole photo is a false alarm. */
export const reject = (runs) => (labels, size) => {
  const rest = erase(runs)(labels, size);
  const kind = labels.kind === "mask" && !rest.objects.length ? "negative" : rest.kind;
  return { ...rest, kind, rejected: plus(labels.rejected, runs, size) };
};

export const clear = (kind) => (labels) => ({ ...labels, kind, objects: [], separate: true, rejected: null });

/** The connected part of an object that holds the point, if any does. */
export function partAt({ x, y }, { objects }, size) {
  const { height } = size;
  const start = Math.floor(x) * height + Math.floor(y);
  const bits = objects.map((object) => runsToBits(object, size)).findLast((one) => one[start]);
  if (!bits) return null;
  const part = new Uint8Array(bits.length);
  for (const open = [start]; open.length; ) {
    const at = open.pop();
    if (!bits[at] || part[at]) continue;
    part[at] = 1;
    open.push(at - height, at + height, at % height ? at - 1 : at, (at + 1) % height ? at + 1 : at);
  }
  return bitsToRuns(part);
}

/** Whether a point lies in or near a mask's box. */
export function isNear({ x, y }, runs, { height }) {
  let [left, right, top, bottom] = [Infinity, 0, Infinity, 0];
  runs.reduce((start, length, index) => {
    for (const at of index % 2 ? [start, start + length - 1] : []) {
      [left, right] = [Math.min(left, at / height), Math.max(right, at / height)];
      [top, bottom] = [Math.min(top, at % height), Math.max(bottom, at % height)];
    }
    return start + length;
  }, 0);
  const margin = 0.25 * Math.max(right - left, bottom - top);
  return left - margin <= x && x <= right + margin && top - margin <= y && y <= bottom + margin;
}
