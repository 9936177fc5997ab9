// Masks as COCO's run lengths: down the columns, starting with background.

import { h } from "./dom.js";

/** Five bits a character, low bits first; from the fourth run on, a difference to two before. */
export function textToRuns(text) {
  const runs = [];
  let [value, weight] = [0, 1];
  for (let index = 0; index < text.length; index++) {
    const bits = text.charCodeAt(index) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits & 32) continue;
    runs.push(value - (bits & 16 ? weight : 0) + (runs.length > 2 ? runs.at(-2) : 0));
    [value, weight] = [0, 1];
  }
  return runs;
}

export function runsToText(runs) {
  let text = "";
  runs.forEach((run, index) => {
    let value = run - (index > 2 ? runs[index - 2] : 0);
    for (let more = true; more; ) {
      const bits = value & 31;
      value >>= 5;
      more = value !== (bits & 16 ? -1 : 0);
      text += String.fromCharCode(48 + bits + (more ? 32 : 0));
    }
  });
  return text;
}

/** The same mask at another size, each pixel taking the nearest. */
export function resized(runs, source, target) {
  const columns = Array.from({ length: source.width }, () => []);
  const row = (y) => Math.round((y * target.height) / source.height);
  let start = 0;
  runs.forEach((length, index) => {
    const stop = start + length;
    for (let x = Math.floor(start / source.height); index % 2 && x * source.height < stop; x++) {
      columns[x].push([row(Math.max(start - x * source.height, 0)), row(Math.min(stop - x * source.height, source.height))]);
    }
    start = stop;
  });
  const result = [];
  let end = 0;
  for (let x = 0; x < target.width; x++) {
    for (const [top, bottom] of columns[Math.floor(((x + 0.5) * source.width) / target.width)]) {
      const gap = x * target.height + top - end;
      if (top === bottom) continue;
      if (gap || !result.length) result.push(gap, bottom - top);
      else result[result.length - 1] += bottom - top;
      end += gap + bottom - top;
    }
  }
  const rest = target.width * target.height - end;
  return rest ? [...result, rest] : result;
}

/** One of the server's masks, as runs at the size `target`. */
export const fromRle = ({ size: [height, width], counts }, target) => resized(textToRuns(counts), { width, height }, target);

export const toRle = (runs, source, target) => ({ size: [target.height, target.width], counts: runsToText(resized(runs, source, target)) });

/** A byte a pixel, down the columns. */
export function runsToBits(runs, { width, height }) {
  const bits = new Uint8Array(width * height);
  runs.reduce((start, length, index) => (index % 2 && bits.fill(1, start, start + length), start + length), 0);
  return bits;
}

export function bitsToRuns(bits) {
  const runs = [0];
  for (let index = 0; index < bits.length; index++) {
    if (bits[index] === runs.length % 2) runs.push(0);
    runs[runs.length - 1]++;
  }
  return runs;
}

/** A canvas of size `target`, opaque where the mask of size `source` is set. */
export function runsToCanvas(runs, source, target) {
  // A large mask is sampled, and a small one is enlarged smoothly.
  const [width, height] = [Math.min(source.width, target.width), Math.min(source.height, target.height)];
  const image = new ImageData(width, height);
  resized(runs, source, { width, height }).reduce((start, length, index) => {
    for (let at = start; index % 2 && at < start + length; at++) image.data[4 * ((at % height) * width + Math.floor(at / height)) + 3] = 255;
    return start + length;
  }, 0);
  const sampled = h("canvas", { width, height });
  sampled.getContext("2d").putImageData(image, 0, 0);
  const canvas = h("canvas", { width: target.width, height: target.height });
  canvas.getContext("2d", { willReadFrequently: true }).drawImage(sampled, 0, 0, target.width, target.height);
  return canvas;
}

/** The mask of a canvas's mostly opaque pixels. */
export function canvasToRuns(canvas) {
  const { width, height } = canvas;
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  const runs = [0];
  for (let x = 0; x < width; x++) {
    for (let y = 0; y < height; y++) {
      if (data[4 * (y * width + x) + 3] > 127 === (runs.length % 2 === 1)) runs.push(0);
      runs[runs.length - 1]++;
    }
  }
  return runs;
}

/** The mask of one of the server's segments, at the size `target`. */
export function segmentToCanvas({ mask }, target) {
  const [height, width] = mask.size;
  return runsToCanvas(textToRuns(mask.counts), { width, height }, target);
}
