// What is laid over a photo on the Try page: tints, outlines and names.

import { h } from "../dom.js";
import { channels, colour, named } from "../format.js";
import { eachSpan } from "../masks/algebra.js";
import { drawMasks, ownersOf, shadesApart, wholeOf } from "../masks/drawing.js";
import { fromRle } from "../masks/rle.js";

const LONGEST_SIDE = 1400;
const OUTLINE = 4;
const TINT = 0.36;
// A share of the photo. A smaller object gets no name, which would hide it.
const NAMED_FROM = 0.03;

const sizeOf = ({ size: [height, width] }) => ({ width, height });

/** The elements for all of one class's objects. Neighbours differ in colour. */
export function objectsOverlay(objects, photo) {
  const largestFirst = objects.toSorted((a, b) => b.area - a.area);
  const [size, masks] = [sizeOf(objects[0].mask), largestFirst.map(({ mask }) => fromRle(mask))];
  const shades = shadesApart(masks, size).map((shade) => objects[0].id + shade);
  const canvas = h("canvas", { class: "mask", ...canvasSize(photo) });
  drawMasks(canvas, masks.map((mask, index) => ({ mask, ink: channels(shades[index]), tint: TINT })), size, wholeOf(size));
  const large = largestFirst.filter(({ area }) => area > NAMED_FROM * size.width * size.height);
  return [canvas, ...large.map(({ label }, index) => caption(label, shades[index], ...middleOf(masks[index], size)))];
}

/** The elements for one segment. */
export function segmentOverlay(segment, photo, shade = segment.id, side = LONGEST_SIDE) {
  const { width, height } = canvasSize(photo, side);
  const canvas = silhouette(segment.mask, { width, height });
  const context = canvas.getContext("2d");
  const image = context.getImageData(0, 0, width, height);
  const depth = depths(image);
  const [red, green, blue] = channels(shade);
  let deepest = 0;
  for (let index = 0; index < depth.length; index++) {
    image.data[4 * index] = red;
    image.data[4 * index + 1] = green;
    image.data[4 * index + 2] = blue;
    image.data[4 * index + 3] = depth[index] && (depth[index] > OUTLINE ? 255 * TINT : 255);
    if (depth[index] > depth[deepest]) deepest = index;
  }
  context.putImageData(image, 0, 0);
  if (!depth[deepest] || !segment.label) return [canvas];
  return [canvas, caption(segment.label, shade, (deepest % width) / width, deepest / depth.length)];
}

function canvasSize({ width, height }, side = LONGEST_SIDE) {
  const scale = side / Math.max(width, height);
  return { width: Math.ceil(width * scale), height: Math.ceil(height * scale) };
}

/** A canvas that is opaque on the mask. A small mask is enlarged smoothly. */
function silhouette(rle, target) {
  const size = sizeOf(rle);
  const [width, height] = [Math.min(size.width, target.width), Math.min(size.height, target.height)];
  const image = new ImageData(width, height);
  const owners = ownersOf([fromRle(rle)], size, wholeOf(size), image);
  for (let at = 0; at < owners.length; at++) if (owners[at]) image.data[4 * ((at % height) * width + Math.floor(at / height)) + 3] = 255;
  const [sampled, canvas] = [h("canvas", { width, height }), h("canvas", { class: "mask", ...target })];
  sampled.getContext("2d").putImageData(image, 0, 0);
  canvas.getContext("2d", { willReadFrequently: true }).drawImage(sampled, 0, 0, target.width, target.height);
  return canvas;
}

/** A name tag, placed in fractions of the photo's width and height. */
const caption = (label, shade, x, y) =>
  h("span", { class: "mask-label", "--colour": colour(shade), "--x": `${100 * x}%`, "--y": `${100 * y}%` }, named(label));

/** The middle of a mask's longest vertical run, in fractions of the photo's width and height. */
function middleOf(mask, size) {
  let [longest, middle] = [0, null];
  eachSpan(mask, size, (x, top, bottom) => {
    if (bottom - top > longest) [longest, middle] = [bottom - top, [(x + 0.5) / size.width, (top + bottom) / 2 / size.height]];
  });
  return middle;
}

/** A distance transform of the mask. The name goes where the distance is greatest. */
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
