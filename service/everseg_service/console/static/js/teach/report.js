// What was learned: how good it is, what it will disturb, and what to do next.

import { exampleImage, sentence } from "../api.js";
import { catalogue } from "../catalogue.js";
import { h } from "../dom.js";
import { colour, count, listed, named, percent } from "../format.js";
import { qualityMeters } from "../meters.js";
import { overlay } from "../try/overlay.js";
import * as tryOut from "../try/page.js";

const PREVIEW_SIDE = 320;

/** `publish(force)` is offered after a dry run. */
export function report({ release, classes, warnings, refused }, publish) {
  const worse = classes.some(({ growth }) => growth?.worse);
  const title = release ? "Learned" : refused ? "Not published: it would be worse" : "Not live yet";
  return [
    h("div", { class: "row" }, h("h2", {}, title), release && h("span", { class: "chip good end" }, `Release ${release}`)),
    release && h("button", { class: "primary", onclick: () => tryOut.compare() }, "Try it"),
    publish && h("button", { class: worse ? "" : "primary", onclick: () => publish(worse) }, worse ? "Publish anyway" : "Publish"),
    publish && h("p", { class: "faint" }, "The preview kept nothing, so publishing learns it once more."),
    classes.map(learned),
    warnings.map((warning) => h("p", { class: "note" }, sentence(warning))),
  ];
}

export const previews = ({ classes }) => classes.map(({ name, growth }) => growth?.previews.map((one) => sideBySide(name, one)));

function comparison(before, { after, blame, worse }) {
  const rows = [["iou", "Mask overlap"], ["recall", "Found"], ["false_alarms", "False alarms"]].filter(([key]) => after?.[key] != null);
  return [
    rows.length > 0 && h("table", { class: "comparison", "aria-label": "On its earlier photos" },
      h("tr", {}, h("th", {}, "On its earlier photos"), h("th", {}, "Before"), h("th", {}, "After")),
      rows.map(([key, label]) => h("tr", {}, h("td", {}, label), h("td", {}, percent(before[key])), h("td", {}, percent(after[key]))))),
    rows.length > 0 && h("p", { class: worse ? "bad" : "faint" }, worse ? "That is worse, beyond chance." : "That is no worse, beyond chance."),
    blame.length > 0 && h("p", { class: "note" }, "Check the labels of: ", listed(blame)),
  ];
}

function sideBySide(name, { photo, name: file, live, next }) {
  const frames = [live, next].map(() => h("div", { class: "frame" }));
  exampleImage(name, photo, PREVIEW_SIDE).then(async (blob) => {
    const size = await createImageBitmap(blob);
    [live, next].forEach((mask, side) => {
      frames[side].style.setProperty("--ratio", size.width / size.height);
      frames[side].append(h("img", { src: URL.createObjectURL(blob), alt: file }), ...(mask ? overlay({ mask }, size, catalogue.find(name)?.id ?? 0, 2 * PREVIEW_SIDE) : []));
    });
  }, () => {}); // A photo that has been removed since.
  return h("div", { class: "preview" }, h("strong", {}, "Live"), h("strong", {}, "Next"), frames);
}

function learned({ name, layer, images, negatives, tag_only: tagOnly, quality, takes_from: takes, advice, before, growth }) {
  const shade = colour(catalogue.find(name)?.id ?? 0);
  const taken = takes.map((one, index) => [index > 0 && ", ", `${percent(one.share)} of `, h("strong", {}, named(one.name))]);
  return h("div", { class: "report", "--colour": shade },
    h("div", { class: "title" }, h("span", { class: "swatch" }), h("h3", {}, named(name))),
    h("p", { class: "faint" },
      `${count(images, "photo")} with it, ${negatives} without · layer `, named(layer), tagOnly && " · tags only"),
    growth?.after && h("h4", { class: "caption" }, "On all its photos, each held out"),
    qualityMeters(quality, shade),
    growth && comparison(before, growth),
    takes.length
      ? h("p", { class: "note" }, "Expected to take pixels from other classes: ", taken, ".")
      : h("p", { class: "faint" }, "It is not expected to take pixels from any other class."),
    advice.map((line) => h("p", { class: "note" }, sentence(line))));
}
