// Masks as tints with outlines, on one canvas however many they are.

import { boxOf, eachSpan } from "./algebra.js";

const SHADES = 9;

/**
 * Draw the part `view` (`{left, top, right, bottom}`) of a photo of `size` across the whole canvas.
 * Each layer is `{mask, ink, tint}`, with its red, green and blue and its opacity; later ones lie on top.
 */
export function drawMasks(canvas, layers, size, view, outline = 2) {
  const { width, height } = canvas;
  const owners = ownersOf(layers.map(({ mask }) => mask), size, view, canvas);
  const packed = (ink, alpha) => new Uint32Array(Uint8Array.of(...ink, alpha).buffer)[0];
  const fills = layers.map(({ ink, tint }) => packed(ink, 255 * tint));
  const edges = layers.map(({ ink, edge = ink }) => packed(edge, 255));
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let x = 0, at = 0; x < width; x++) {
    const [left, right] = [Math.min(outline, x) * height, Math.min(outline, width - 1 - x) * height];
    for (let y = 0; y < height; y++, at++) {
      const owner = owners[at];
      if (!owner) continue;
      const isInner = owners[at - left] === owner && owners[at + right] === owner
        && owners[at - Math.min(outline, y)] === owner && owners[at + Math.min(outline, height - 1 - y)] === owner;
      pixels[y * width + x] = (isInner ? fills : edges)[owner - 1];
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** A column-major grid over `view`. Each cell holds the last mask, counted from 1, that touches it, so even thin masks show. */
export function ownersOf(masks, size, view, { width, height }) {
  const owners = new Uint32Array(width * height);
  const [across, down] = [width / (view.right - view.left), height / (view.bottom - view.top)];
  const cells = (from, to, scale, limit) => {
    const [first, last] = scale < 1 ? [Math.floor(from * scale), Math.ceil(to * scale)] : [Math.round(from * scale), Math.round(to * scale)];
    return [Math.max(first, 0), Math.min(last, limit)];
  };
  masks.forEach((mask, index) => eachSpan(mask, size, (x, top, bottom) => {
    const [first, last] = cells(top - view.top, bottom - view.top, down, height);
    if (first >= last) return;
    const [from, to] = cells(x - view.left, x + 1 - view.left, across, width);
    for (let column = from; column < to; column++) owners.fill(index + 1, column * height + first, column * height + last);
  }, view.left, view.right));
  return owners;
}

/** Give each object the shade whose nearest earlier use is farthest away. Adding an object recolours no other. */
export function shadesApart(masks, size) {
  const [boxes, shades] = [masks.map((mask) => boxOf(mask, size)), []];
  for (const box of boxes) {
    const nearest = new Float64Array(SHADES).fill(Infinity);
    for (let index = 0; index < shades.length; index++) {
      const other = boxes[index];
      const gap = Math.max(other.left - box.right, box.left - other.right, other.top - box.bottom, box.top - other.bottom);
      if (gap < nearest[shades[index]]) nearest[shades[index]] = gap;
    }
    shades.push(nearest.indexOf(Math.max(...nearest)));
  }
  return shades;
}

export const wholeOf = ({ width, height }) => ({ left: 0, top: 0, right: width, bottom: height });
