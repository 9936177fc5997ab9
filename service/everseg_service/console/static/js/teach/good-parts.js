// Whether a class is taught from good parts. A live class's head decides, then this tab's choice, then the kept examples.

import { nameKey } from "../format.js";
import { isAnomaly } from "../heads.js";
import { listingOf } from "../state/examples.js";
import { findClass } from "../state/store.js";

const keyOf = (name) => `everseg-good-parts-${nameKey(name)}`;

export const liveClassOf = (name) => findClass(listingOf(name).name || name);

/** Only an anomaly head can learn from negatives alone. A single negative is more likely a look-alike that was added first. */
const hasOnlyGoodParts = ({ images, negatives, unlabelled }) => negatives > 1 && images + unlabelled === 0;

export function takesGoodParts(name) {
  if (liveClassOf(name)) return isAnomaly(liveClassOf(name).card);
  return JSON.parse(sessionStorage.getItem(keyOf(name))) ?? hasOnlyGoodParts(listingOf(name));
}

/** Null leaves the choice to the kept examples. */
export const setGoodParts = (name, isGood) => sessionStorage.setItem(keyOf(name), JSON.stringify(isGood));
