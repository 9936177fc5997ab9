// Learning the open class from its kept examples.

import { nameKey } from "../format.js";
import { insist } from "../problem.js";
import { hasAccepted, listingOf, openClass, refreshListing } from "../state/examples.js";
import { startJob } from "../state/jobs.js";
import { refreshRegistry } from "../state/registry.js";
import { flush } from "../state/sending.js";
import { findClass, store } from "../state/store.js";
import { takesGoodParts } from "./good-parts.js";
import { typedLayer } from "./layers.js";
import * as painter from "./painter.js";

/** A preview never publishes, even if the class has been removed meanwhile. */
export const preview = () => start(true);

/** Preview that job's class again, even if another class is open now. */
export async function previewAgain({ options }) {
  await openClass(options.classes[0]);
  await start(true, options.layer);
}

/** If the class has gone live meanwhile, this makes a preview instead. */
export const learn = () => start(false);

function start(isPreview, earlierLayer) {
  return startJob(async () => {
    const { className } = store;
    const layer = typedLayer(className) ?? earlierLayer;
    insist(() => store.className, "Give the class a name first.");
    await allSaved(className);
    const [listing] = await Promise.all([refreshListing(className), refreshRegistry()]);
    const isGood = takesGoodParts(listing.name);
    if (isGood) insist(() => listingOf(store.className).negatives > 0, "Add photos of good parts first.");
    else insist(() => listingOf(store.className).images > 0, "Label the class in at least one photo first. With no faulty part to label, choose “Good parts”.");
    const isLive = Boolean(findClass(listing.name));
    return { classes: listing.name, layer, head: isGood && "anomaly", add: true, replace: isLive && !hasAccepted(listing), preview: isPreview || isLive };
  });
}

/** Throws unless the server has all the work on this class. */
export async function allSaved(className) {
  painter.finish();
  await flush();
  insist(() => !store.edits.some(({ name }) => nameKey(name) === nameKey(className)), "Some photos or labels are not saved yet.");
}
