// The kinds of head, by the `head_kind` of a class's card or report.

import { count } from "./format.js";

const NAMES = { ridge: "patch head", conv: "trained head", aspp: "CogCaS head", pixel: "pixel head", adapter: "adapter", anomaly: "anomaly head" };

export const headName = ({ head_kind: kind }) => (kind === null ? "tags only" : NAMES[kind] ?? kind);

/** An anomaly class finds whatever is unlike its good parts, which are stored as its negatives. */
export const isAnomaly = (card) => card?.head_kind === "anomaly";

/** Whether a class tells objects apart without the refiner. */
export const findsOwnObjects = ({ card }) => card.head_kind === "pixel" || isAnomaly(card);

export const goodAndFaulty = ({ images, negatives }) => `${count(negatives, "good part")}, ${images} faulty`;

export const learnedFrom = (card) => (isAnomaly(card) ? goodAndFaulty(card) : `${count(card.images, "photo")} with it, ${card.negatives} without`);

/** How many photos a version was learned from: its positives, plus any good parts. */
export const photosIn = (card) => card.images + (isAnomaly(card) ? card.negatives : 0);
