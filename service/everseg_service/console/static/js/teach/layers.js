// The layers that the user has typed and that are not published yet. They outlive a reload.

import { nameKey } from "../format.js";

const keyOf = (className) => `everseg-layer-${nameKey(className)}`;

export const typedLayer = (className) => sessionStorage.getItem(keyOf(className)) ?? undefined;

export function typeLayer(className, layer) {
  if (layer === undefined) sessionStorage.removeItem(keyOf(className));
  else sessionStorage.setItem(keyOf(className), layer);
}
