// Learning the open class from its kept examples.

import { nameKey } from "../format.js";
import { insist } from "../problem.js";
import { hasAccepted, listingOf, refreshListing } from "../state/examples.js";
import { startJob } from "../state/jobs.js";
import { flush } from "../state/outbox.js";
import { refreshRegistry } from "../state/registry.js";
import { findClass, store } from "../state/store.js";
import * as painter from "./painter.js";

/** By name key, the layers that the user has typed and that are not published yet. */
export const typedLayers = new Map();

/** Whatever has become of the class meanwhile, this publishes nothing. */
export const preview = () => start(true);

/** A class that turns out to be live gets a preview all the same. */
export const learn = () => start(false);

function start(isPreview) {
  return startJob(async () => {
    const { className } = store;
    const layer = typedLayers.get(nameKey(className));
    insist(() => store.className, "Give the class a name first.");
    await allSaved();
    const [listing] = await Promise.all([refreshListing(className), refreshRegistry()]);
    insist(() => listingOf(store.className).images > 0, "Label the class in at least one photo first.");
    const isLive = Boolean(findClass(listing.name));
    return { classes: listing.name, layer, add: true, replace: isLive && !hasAccepted(listing), preview: isPreview || isLive };
  });
}

/** Throws unless the server has every edit of the open class. */
export async function allSaved() {
  await painter.settled();
  await flush();
  insist(() => !store.edits.some(({ name }) => nameKey(name) === nameKey(store.className)), "Some labels are not saved yet.");
}
