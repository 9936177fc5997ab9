// One segment drawn over a photo: a tint, an outline and a name.

import { h } from "../dom.js";
import { channels, colour, named } from "../format.js";
import { segmentToCanvas } from "../runs.js";

const LONGEST_SIDE = 1400;
const OUTLINE = 4;
const TINT = 92;

/** The elements to lay over the photo. */
export function overlay(segment, photo, shade = segment.id, side = LONGEST_SIDE) {
  const { width, height } = canvasSize(photo, side);
  const canvas = segmentToCanvas(segment, { width, height });
  const context = canvas.getContext("2d");
  const image = context.getImageData(0, 0, width, height);
  const depth = depths(image);
  const [red, green, blue] = channels(shade);
  let deepest = 0;
  for (let index = 0; index < depth.length; index++) {
    image.data[4 * index] = red;
    image.data[4 * index + 1] = green;
    image.data[4 * index + 2] = blue;
    image.data[4 * index + 3] = depth[index] && (depth[index] > OUTLINE ? TINT : 255);
    if (depth[index] > depth[deepest]) deepest = index;
  }
  context.putImageData(image, 0, 0);
  canvas.className = "mask";
  if (!depth[deepest] || !segment.label) return [canvas];
  return [canvas, caption(segment.label, shade, (deepest % width) / width, deepest / depth.length)];
}

export function canvasSize({ width, height }, side = LONGEST_SIDE) {
  const scale = side / Math.max(width, height);
  return { width: Math.ceil(width * scale), height: Math.ceil(height * scale) };
}

/** A name, at these shares of the photo's sides. */
export const caption = (label, shade, x, y) =>
  h("span", { class: "mask-label", "--colour": colour(shade), "--x": `${100 * x}%`, "--y": `${100 * y}%` }, named(label));

/** For each pixel of the mask, the steps to the nearest one outside it. The name goes deepest. */
function depths({ data, width, height }) {
  const depth = new Uint16Array(width * height);
  for (let index = 0; index < depth.length; index++) {
    if (data[4 * index + 3] < 128) continue;
    depth[index] = 1 + Math.min(index % width ? depth[index - 1] : 0, index >= width ? depth[index - width] : 0);
  }
  for (let index = depth.length - 1; index >= 0; index--) {
    const right = (index + 1) % width ? depth[index + 1] : 0;
    const below = index + width < depth.length ? depth[index + width] : 0;
    depth[index] = Math.min(depth[index], 1 + right, 1 + below);
  }
  return depth;
}
