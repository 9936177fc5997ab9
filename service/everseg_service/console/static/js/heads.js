// The kinds of head, by the `head_kind` of a class's card or report.

import { count } from "./format.js";

const NAMES = { ridge: "patch head", conv: "trained head", aspp: "CogCaS head", pixel: "pixel head", adapter: "adapter", anomaly: "anomaly head" };

export const headName = ({ head_kind: kind }) => (kind === null ? "tags only" : NAMES[kind] ?? kind);

/** It finds whatever is unlike its good parts, which are its photos without the class. */
export const isAnomaly = (card) => card?.head_kind === "anomaly";

/** Whether a class tells objects apart without the refiner. */
export const findsOwnObjects = ({ card }) => card.head_kind === "pixel" || isAnomaly(card);

export const goodAndFaulty = ({ images, negatives }) => `${count(negatives, "good part")}, ${images} faulty`;

export const learnedFrom = (card) => (isAnomaly(card) ? goodAndFaulty(card) : `${count(card.images, "photo")} with it, ${card.negatives} without`);

/** How many photos a version would miss, if it were replaced. */
export const photosIn = (card) => card.images + (isAnomaly(card) ? card.negatives : 0);
