// Shares from 0 to 1, as rows of labelled bars.

import { h } from "./dom.js";
import { count, percent } from "./format.js";
import { isAnomaly } from "./heads.js";

export const meter = (label, share, properties = {}) =>
  h("li", properties,
    h("span", {}, label),
    h("span", { class: "meter", "--share": share }),
    h("span", { class: "figure" }, percent(share)));

/** Each is `[key, label, help, isGood]`, for a class's card or report. */
export const measuresOf = (card) => [
  ["iou", "Mask overlap", "Intersection over union, on examples held out from training", true],
  ["recall", "Found", "Held-out examples in which the class was noticed", true],
  isAnomaly(card)
    ? ["false_alarms", "Good parts rejected", "The share of its own good parts that it rejected, each held out in turn"]
    : ["false_alarms", "False alarms", "Photos without the class in which it was noticed"],
  ["count_error", "Count error", "The mean error of a held-out photo's count, as a share of that count"],
];

/** The cross-validated quality on a class's card or report. */
export function qualityMeters(card, colour) {
  const { quality } = card;
  const rows = measuresOf(card).filter(([key]) => quality[key] != null).map(([key, label, title, isGood]) =>
    meter(h("span", { title }, label), quality[key], isGood ? { "--colour": colour } : {}));
  if (!rows.length) return h("p", { class: "faint" }, "Quality was not measured.");
  const margin = quality.iou_margin == null ? "" : ` The overlap may be off by ${Math.round(100 * quality.iou_margin)} points.`;
  const counted = quality.counted ? ` The count error is from ${count(quality.counted, "photo")}.` : "";
  const basis = () => (isAnomaly(card)
    ? `${count(quality.negatives, "held-out good part")}, and ${quality.images} faulty`
    : `${count(quality.images, "held-out photo")} with it, and ${quality.negatives} without`);
  return [
    h("ul", { class: "meters" }, rows),
    quality.images != null && h("p", { class: "faint" }, `From ${basis()}.${margin}${counted}`),
  ];
}
