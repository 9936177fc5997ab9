// The photos that servers collected, as files to review.

import * as api from "../server/api.js";
import { photosOf, refreshListing } from "../state/examples.js";
import { isSetAside } from "../state/labels.js";

/** By file. */
const digests = new WeakMap();

export const isCollected = (file) => digests.has(file);

/** Each that is not in `taken` yet, as `{file, answer}`. Those that have an answer come last, if `answered` are wanted. */
export async function* collectedFor(name, taken, answered) {
  const photos = photosOf(await refreshListing(name)).filter((one) => one.collected && !isSetAside(one) && (answered || !answerOf(one)));
  for (const one of photos.sort((a, b) => Boolean(answerOf(a)) - Boolean(answerOf(b)))) {
    if (taken.has(one.photo)) continue;
    taken.add(one.photo);
    try {
      const file = new File([await api.exampleFile(name, one.photo)], one.name);
      digests.set(file, one.photo);
      yield { file, answer: answerOf(one) };
    } catch (error) {
      taken.delete(one.photo);
      if (error.code !== "unknown_example") throw error;
    }
  }
}

/** Why an answer must not be kept: it would put a deleted photo back, or replace someone else's. */
export async function obstacleTo(name, file, isOwnAnswer) {
  const now = photosOf(await refreshListing(name)).find(({ photo }) => photo === digests.get(file));
  return !now ? "has been deleted" : answerOf(now) && !isOwnAnswer ? "has been answered elsewhere" : null;
}

const answerOf = ({ kind }) => ({ unlabelled: null, negative: "no", positive: "yes", mask: "yes" })[kind];
