// What was learned: how good it is, what it will disturb, and what to do next.

import { sentence } from "../api.js";
import { catalogue } from "../catalogue.js";
import { h } from "../dom.js";
import { colour, count, named, percent } from "../format.js";
import { qualityMeters } from "../meters.js";
import * as tryOut from "../try/page.js";

export function report({ release, classes, warnings }, sample) {
  const tryIt = () => {
    tryOut.compare();
    if (sample && !tryOut.hasPhotos()) tryOut.take([new File([sample.blob], sample.name)]);
  };
  return [
    h("div", { class: "row" }, h("h2", {}, "Learned"), h("span", { class: "chip good end" }, `Release ${release}`)),
    classes.map(learned),
    warnings.map((warning) => h("p", { class: "note" }, sentence(warning))),
    h("button", { class: "primary", onclick: tryIt }, "Try it"),
  ];
}

function learned({ name, layer, images, negatives, tag_only: tagOnly, quality, takes_from: takes, advice }) {
  const shade = colour(catalogue.find(name)?.id ?? 0);
  const taken = takes.map((one, index) => [index > 0 && ", ", `${percent(one.share)} of `, h("strong", {}, named(one.name))]);
  return h("div", { class: "report", "--colour": shade },
    h("div", { class: "title" }, h("span", { class: "swatch" }), h("h3", {}, named(name))),
    h("p", { class: "faint" },
      `${count(images, "photo")} with it, ${negatives} without · layer `, named(layer), tagOnly && " · tags only"),
    qualityMeters(quality, shade),
    takes.length
      ? h("p", { class: "note" }, "Expected to take pixels from other classes: ", taken, ".")
      : h("p", { class: "faint" }, "It is not expected to take pixels from any other class."),
    advice.map((line) => h("p", { class: "note" }, sentence(line))));
}
