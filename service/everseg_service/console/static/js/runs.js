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

/** A canvas of size `target`, opaque where the mask of size `source` is set. */
export function runsToCanvas(runs, source, target) {
  // A large mask is sampled as it is read, and a small one is enlarged smoothly afterwards.
  const [width, height] = [Math.min(source.width, target.width), Math.min(source.height, target.height)];
  const column = (x) => Math.floor((x * width) / source.width);
  const row = (y) => Math.round((y * height) / source.height);
  const image = new ImageData(width, height);
  let start = 0;
  runs.forEach((length, index) => {
    const stop = start + length;
    for (let x = Math.floor(start / source.height); index % 2 && x * source.height < stop; x++) {
      if (column(x) === column(x - 1)) continue;
      const top = row(Math.max(start - x * source.height, 0));
      const bottom = row(Math.min(stop - x * source.height, source.height));
      for (let y = top; y < bottom; y++) image.data[4 * (y * width + column(x)) + 3] = 255;
    }
    start = stop;
  });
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
