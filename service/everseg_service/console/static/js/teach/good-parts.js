// Whether a class is taught by good parts alone. A live class says so itself, and until then this tab remembers.

import { nameKey } from "../format.js";
import { isAnomaly } from "../heads.js";
import { listingOf } from "../state/examples.js";
import { findClass } from "../state/store.js";

const keyOf = (name) => `everseg-good-parts-${nameKey(name)}`;

export const liveClassOf = (name) => findClass(listingOf(name).name || name);

export const takesGoodParts = (name) => (liveClassOf(name) ? isAnomaly(liveClassOf(name).card) : sessionStorage.getItem(keyOf(name)) !== null);

export function setGoodParts(name, isGood) {
  if (isGood) sessionStorage.setItem(keyOf(name), "");
  else sessionStorage.removeItem(keyOf(name));
}
