// Shares from 0 to 1, as rows of labelled bars.

import { h } from "./dom.js";
import { count, percent } from "./format.js";

export const meter = (label, share, properties = {}) =>
  h("li", properties,
    h("span", {}, label),
    h("span", { class: "meter", "--share": share }),
    h("span", { class: "figure" }, percent(share)));

const MEASURES = [
  ["iou", "Mask overlap", "Intersection over union, on examples held out from training"],
  ["recall", "Found", "Held-out examples in which the class was noticed"],
  ["false_alarms", "False alarms", "Photos without the class in which it was noticed"],
];

/** A class's cross-validated quality. */
export function qualityMeters(quality, colour) {
  const rows = MEASURES.filter(([key]) => quality[key] != null).map(([key, label, title]) =>
    meter(h("span", { title }, label), quality[key], key === "false_alarms" ? {} : { "--colour": colour }));
  if (!rows.length) return h("p", { class: "faint" }, "Quality was not measured.");
  const margin = quality.iou_margin == null ? "" : ` The overlap may be off by ${Math.round(100 * quality.iou_margin)} points.`;
  return [
    h("ul", { class: "meters" }, rows),
    quality.images != null && h("p", { class: "faint" }, `From ${count(quality.images, "held-out photo")} with it, and ${quality.negatives} without.${margin}`),
  ];
}
