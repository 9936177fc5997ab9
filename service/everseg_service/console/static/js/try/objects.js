// One class's objects drawn over a photo, on one canvas however many they are.

import { h } from "../dom.js";
import { channels } from "../format.js";
import { textToRuns } from "../runs.js";
import { caption, canvasSize } from "./overlay.js";

const OUTLINE = 2;
const TINT = 80;
const SHADES = 9;
// Of the photo. A name would hide a smaller object.
const NAMED_FROM = 0.03;

/** The elements to lay over the photo. */
export function objectsOverlay(objects, photo) {
  const { width, height } = canvasSize(photo);
  const largestFirst = objects.toSorted((a, b) => b.area - a.area);
  // Down the columns: each pixel's object, from 1.
  const owners = new Uint32Array(width * height);
  const middles = largestFirst.map(({ mask }, index) => paint(owners, mask, index + 1, width, height));
  const neighbours = largestFirst.map(() => new Set());
  const image = new ImageData(width, height);
  const pixel = (at) => 4 * ((at % height) * width + Math.floor(at / height));
  const steps = [OUTLINE, -OUTLINE, OUTLINE * height, -OUTLINE * height];
  owners.forEach((owner, at) => {
    if (!owner) return;
    image.data[pixel(at) + 3] = TINT;
    for (const step of steps) {
      const other = owners[at + step];
      if (other !== owner) image.data[pixel(at) + 3] = 255;
      if (other && other < owner) neighbours[owner - 1].add(other - 1);
    }
  });
  const shades = [];
  neighbours.forEach((earlier, index) => {
    const turns = Array.from({ length: SHADES }, (_, turn) => objects[0].id + ((index + turn) % SHADES));
    shades.push(turns.find((shade) => [...earlier].every((other) => shades[other] !== shade)) ?? turns[0]);
  });
  const inks = shades.map(channels);
  owners.forEach((owner, at) => owner && image.data.set(inks[owner - 1], pixel(at)));
  const canvas = h("canvas", { class: "mask", width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const large = largestFirst.filter(({ area, mask: { size } }) => area > NAMED_FROM * size[0] * size[1]);
  return [canvas, ...large.map(({ label }, index) => caption(label, shades[index], ...middles[index]))];
}

/** Every pixel that the mask touches, so that the smallest shows. Gives the middle of its longest run. */
function paint(owners, { size: [rows, columns], counts }, owner, width, height) {
  let [start, longest, middle] = [0, 0, null];
  textToRuns(counts).forEach((length, index) => {
    const stop = start + length;
    for (let column = Math.floor(start / rows); index % 2 && column * rows < stop; column++) {
      const [top, bottom] = [Math.max(start - column * rows, 0) / rows, Math.min(stop - column * rows, rows) / rows];
      if (bottom - top > longest) [longest, middle] = [bottom - top, [(column + 0.5) / columns, (top + bottom) / 2]];
      for (let x = Math.floor((column * width) / columns); x < ((column + 1) * width) / columns; x++) {
        owners.fill(owner, x * height + Math.floor(top * height), x * height + Math.ceil(bottom * height));
      }
    }
    start = stop;
  });
  return middle;
}
