// The photos that servers collected, as files to review.

import * as api from "../server/api.js";
import { photosOf, refreshListing } from "../state/examples.js";
import { isSetAside } from "../state/labels.js";
import { answerOf } from "./tally.js";

/** Yield `{file, digest, isAnswered}` for each photo not yet in `taken`. With `answered`, answered photos follow the others. */
export async function* collectedFor(name, taken, answered) {
  const photos = photosOf(await refreshListing(name)).filter((one) => one.collected && !isSetAside(one) && (answered || !answerOf(one)));
  for (const one of photos.sort((a, b) => Boolean(answerOf(a)) - Boolean(answerOf(b)))) {
    if (taken.has(one.photo)) continue;
    taken.add(one.photo);
    try {
      yield { file: new File([await api.exampleFile(name, one.photo)], one.name), digest: one.photo, isAnswered: Boolean(answerOf(one)) };
    } catch (error) {
      taken.delete(one.photo);
      if (error.code !== "unknown_example") throw error;
    }
  }
}
