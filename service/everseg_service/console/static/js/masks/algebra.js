// Combining and measuring masks, on their runs.

import { EMPTY, fromRuns } from "./rle.js";

const boxes = new WeakMap();
const hashes = new WeakMap();

/** How many edges lie at or before `at`. It is odd inside the mask. */
function rank(mask, at) {
  let [low, high] = [0, mask.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (mask[middle] <= at) low = middle + 1;
    else high = middle;
  }
  return low;
}

function combine(one, other, rule) {
  const edges = [];
  for (let [i, j] = [0, 0]; i < one.length || j < other.length; ) {
    const at = Math.min(one[i] ?? Infinity, other[j] ?? Infinity);
    if (one[i] === at) i++;
    if (other[j] === at) j++;
    if (rule(i % 2, j % 2) !== edges.length % 2) edges.push(at);
  }
  return Uint32Array.from(edges);
}

export const plus = (one, other) => combine(one, other, (a, b) => a | b);

export const union = (masks) =>
  fromRuns(masks.flatMap((mask) => Array.from({ length: mask.length / 2 }, (_, run) => [mask[2 * run], mask[2 * run + 1]])));

/** Returns `one` itself if nothing is subtracted. */
export function minus(one, other) {
  if (!overlaps(one, other)) return one;
  const near = other.subarray(rank(other, one[0]) & ~1, (rank(other, one.at(-1)) + 1) & ~1);
  return combine(one, near, (a, b) => a & (1 - b));
}

export function overlaps(one, other) {
  for (let index = 0; index < one.length; index += 2) {
    const before = rank(other, one[index]);
    if (before % 2 || other[before] < one[index + 1]) return true;
  }
  return false;
}

export const isSame = (one, other) => one.length === other.length && one.every((edge, index) => edge === other[index]);

export const contains = (mask, { x, y }, { height }) => rank(mask, Math.floor(x) * height + Math.floor(y)) % 2 === 1;

export const areaOf = (mask) => mask.reduce((sum, edge, index) => sum + (index % 2 ? edge : -edge), 0);

/** Calls `visit(x, top, bottom)` for each stretch of a column, from `left` up to `right`. */
export function eachSpan(mask, { height }, visit, left = 0, right = Infinity) {
  for (let index = rank(mask, left * height) & ~1; mask[index] < right * height; index += 2) {
    const [start, stop] = [mask[index], mask[index + 1]];
    for (let x = Math.max(Math.floor(start / height), left); x * height < stop && x < right; x++) {
      visit(x, Math.max(start - x * height, 0), Math.min(stop - x * height, height));
    }
  }
}

export function boxOf(mask, size) {
  if (!boxes.has(mask)) {
    const box = { left: Infinity, top: Infinity, right: 0, bottom: 0 };
    eachSpan(mask, size, (x, top, bottom) => {
      box.left = Math.min(box.left, x);
      box.right = x + 1;
      box.top = Math.min(box.top, top);
      box.bottom = Math.max(box.bottom, bottom);
    });
    boxes.set(mask, box);
  }
  return boxes.get(mask);
}

/** The connected part that holds the point. */
export function partAt(mask, point, size) {
  if (!contains(mask, point, size)) return EMPTY;
  const [found, open] = [new Map(), []];
  const reach = (x, from, to) => eachSpan(mask, size, (_, top, bottom) => {
    const start = x * size.height + top;
    if (top >= to || bottom <= from || found.has(start)) return;
    found.set(start, start + bottom - top);
    open.push([x, top, bottom]);
  }, Math.max(x, 0), x + 1);
  reach(Math.floor(point.x), Math.floor(point.y), Math.floor(point.y) + 1);
  for (const [x, top, bottom] of open) for (const side of [-1, 1]) reach(x + side, top, bottom);
  return fromRuns([...found]);
}

/** FNV-1a, over the masks in their order. */
export function fingerprintOf(masks) {
  const hash = (values) => values.reduce((sum, value) => Math.imul(sum ^ value, 0x01000193), 0x811c9dc5);
  for (const mask of masks) if (!hashes.has(mask)) hashes.set(mask, hash(mask));
  return `${masks.length}:${hash(masks.map((mask) => hashes.get(mask)))}`;
}
