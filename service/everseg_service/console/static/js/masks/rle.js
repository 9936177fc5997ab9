// A mask is a `Uint32Array` of where its runs start and stop, counting pixels down the columns, as COCO does.
// Its memory depends on its outline, not on the photo's size. A mask is never changed in place.

export const EMPTY = new Uint32Array();

const texts = new WeakMap();

/** Five bits a character, low bits first; from the fourth run on, a difference to two before. */
export function fromRle({ counts }) {
  const [runs, edges] = [[], []];
  let [value, weight, at] = [0, 1, 0];
  for (let index = 0; index < counts.length; index++) {
    const bits = counts.charCodeAt(index) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits & 32) continue;
    const run = value - (bits & 16 ? weight : 0) + (runs.length > 2 ? runs.at(-2) : 0);
    if (runs.push(run) % 2 === 0) addRun(edges, at, at + run);
    [value, weight, at] = [0, 1, at + run];
  }
  return Uint32Array.from(edges);
}

export function toRle(mask, { width, height }) {
  if (!texts.has(mask) || mask === EMPTY) { // That one is shared by photos of every size.
    const edges = mask.at(-1) === width * height ? [...mask] : [...mask, width * height];
    const runs = edges.map((edge, index) => edge - (edges[index - 1] ?? 0));
    texts.set(mask, runs.map((run, index) => encoded(run - (index > 2 ? runs[index - 2] : 0))).join(""));
  }
  return { size: [height, width], counts: texts.get(mask) };
}

function encoded(value) {
  let text = "";
  for (let more = true; more; ) {
    const bits = value & 31;
    value >>= 5;
    more = value !== (bits & 16 ? -1 : 0);
    text += String.fromCharCode(48 + bits + (more ? 32 : 0));
  }
  return text;
}

/** Append to `edges` a run that starts no earlier than the last one. Runs that meet become one. */
export function addRun(edges, start, stop) {
  if (start >= stop) return;
  if (start <= edges.at(-1)) edges[edges.length - 1] = Math.max(stop, edges.at(-1));
  else edges.push(start, stop);
}

/** From `[start, stop]` pairs, in any order. */
export function fromRuns(runs) {
  const edges = [];
  for (const [start, stop] of runs.sort((a, b) => a[0] - b[0])) addRun(edges, start, stop);
  return Uint32Array.from(edges);
}
