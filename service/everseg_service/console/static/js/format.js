// Numbers, names and colours, as every page shows them.

import { h } from "./dom.js";

export const percent = (share) => `${share > 0 && share < 0.005 ? "<1" : Math.round(100 * share)}%`;

export const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

/** A user-given name, isolated so that right-to-left text cannot reorder its surroundings. */
export const named = (name) => h("bdi", {}, name);

export const listed = (names) => names.map((name, index) => [index > 0 && ", ", named(name)]);

/** Approximates the server's rule for equal names. The server decides. */
export const nameKey = (name) => name.normalize("NFKC").toUpperCase().toLowerCase().trim();

/** The red, green and blue of a class id: the same as in the server's overlays and label maps. */
export function channels(id) {
  const hue = ((id * 0.292) % 1) * 6;
  const [saturation, value] = [[0.75, 1], [0.38, 1], [1, 0.72]][id % 3];
  return [5, 3, 1].map((offset) => {
    const k = (offset + hue) % 6;
    return Math.round(255 * value * (1 - saturation * Math.max(0, Math.min(k, 4 - k, 1))));
  });
}

export const colour = (id) => `rgb(${channels(id).join(" ")})`;
