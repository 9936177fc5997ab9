// What was learned: how good it is, what it will disturb, and what to do next.

import { heldBack, isHeldBack, pointAlias } from "../changes.js";
import { h } from "../dom.js";
import { colour, listed, nameKey, named, percent } from "../format.js";
import { headName, learnedFrom } from "../heads.js";
import { measuresOf, qualityMeters } from "../meters.js";
import { examplePicture } from "../server/api.js";
import { sentence } from "../server/wording.js";
import { listingOf, photosOf, select } from "../state/examples.js";
import { dismissJob, publishPreview } from "../state/jobs.js";
import { findClass, store } from "../state/store.js";
import { segmentOverlay } from "../try/overlay.js";
import * as tryOut from "../try/page.js";
import { typedLayer } from "./layers.js";
import { allSaved, previewAgain } from "./learning.js";

const PREVIEW_SIDE = 320;

/** The report of a finished job. `inWords` rewords a message about its upload. */
export function report(job, inWords) {
  const { preview, options, result: { release, classes, warnings, refused } } = job;
  const title = release ? "Learned" : refused && !preview ? "Not published: it would be worse" : "Not live yet";
  const publish = () => allSaved(options.classes[0]).then(() => publishPreview(refused));
  const typed = preview ? typedLayer(options.classes[0]) : undefined;
  const layer = typed === "" ? findClass(options.classes[0])?.layer : typed; // An empty field leaves the class where it is.
  const isOutdated = layer && classes.some((one) => nameKey(one.layer) !== nameKey(layer));
  const action = (text, onclick, style) => h("button", { class: style, "data-key": text, onclick }, text);
  return [
    h("div", { class: "row" }, h("h2", {}, title), release && h("span", { class: "chip good end" }, `Release ${release}`)),
    release && isHeldBack(release) && [h("p", { class: "note" }, heldBack(release)), action("Move it", () => pointAlias(release))],
    release && action("Try it", () => tryOut.compare(null, isHeldBack(release) ? release : null), "primary"),
    preview && !release && [
      h("div", { class: "row choices" },
        isOutdated ? action("Preview again", () => previewAgain(job), "primary") : refused ? action("Publish anyway", publish) : action("Publish", publish, "primary"),
        action("Not now", dismissJob)),
      isOutdated
        ? h("p", { class: "note" }, "This preview is not for the layer ", h("strong", {}, named(layer)), ", which you have asked for since.")
        : h("p", { class: "faint" }, "Publishing makes exactly this version live, at once."),
    ],
    classes.map(learned),
    warnings.map((warning) => h("p", { class: "note" }, inWords(sentence(warning)))),
  ];
}

export const previews = ({ classes }) => classes.map(({ name, growth }) => growth?.previews.map((one) => sideBySide(name, one)));

function comparison(one) {
  const { before, growth: { after, blame, worse, reason } } = one;
  const rows = measuresOf(one).filter(([key]) => before?.[key] != null && after?.[key] != null);
  return [
    rows.length > 0 && h("table", { class: "comparison", "aria-label": "On its earlier photos" },
      h("tr", {}, h("th", {}, "On its earlier photos"), h("th", {}, "Before"), h("th", {}, "After")),
      rows.map(([key, label]) => h("tr", {}, h("td", {}, label), h("td", {}, percent(before[key])), h("td", {}, percent(after[key]))))),
    reason && h("p", { class: worse ? "bad" : "faint" }, reason),
    blame.length > 0 && h("p", { class: "note" }, "Check the labels of: ", listed(blame)),
  ];
}

function sideBySide(name, { photo, name: file, live, next }) {
  const frames = [live, next].map(() => h("div", { class: "frame" }));
  examplePicture(name, photo, PREVIEW_SIDE).then(async (blob) => {
    const size = await createImageBitmap(blob);
    [live, next].forEach((mask, side) => {
      frames[side].style.setProperty("--ratio", size.width / size.height);
      frames[side].append(h("img", { src: URL.createObjectURL(blob), alt: file }), ...(mask ? segmentOverlay({ mask }, size, findClass(name)?.id ?? 0, 2 * PREVIEW_SIDE) : []));
    });
  }, () => {}); // A photo that has been removed since.
  return h("div", { class: "preview" }, h("strong", {}, "Live"), h("strong", {}, "Next"), frames);
}

/** A line of advice, with a button for each photo that it names. The trainer prefixes a repeated file name with part of the digest. */
function remark(name, line) {
  const prefixed = (one) => `${one.photo.slice(0, 12)}-${one.name}`;
  const isNamed = (one) => [one.name, prefixed(one)].some((file) => [",", ".", " and "].some((next) => line.includes(` ${file}${next}`)));
  const photos = nameKey(name) === nameKey(store.className) ? photosOf(listingOf(name)).filter(isNamed) : [];
  const plain = photos.reduce((text, one) => text.replace(prefixed(one), () => one.name), line);
  return h("p", { class: "note row" }, h("span", {}, sentence(plain)),
    photos.map((one) => h("button", { class: "quiet", onclick: () => select(one.photo) }, "Open ", named(one.name))));
}

function learned(own) {
  const { name, layer, takes_from: takes, loses_to: loses, advice, growth, added_ms: added } = own;
  const shade = colour(findClass(name)?.id ?? 0);
  const taken = takes.map((one, index) => [index > 0 && ", ", `${percent(one.share)} of `, h("strong", {}, named(one.name))]);
  return h("div", { class: "report", "--colour": shade },
    h("div", { class: "title" }, h("span", { class: "swatch" }), h("h3", {}, named(name))),
    h("p", { class: "faint" }, `${learnedFrom(own)} · layer `, named(layer), ` · ${headName(own)}`),
    growth?.after && h("h4", { class: "caption" }, "On its held-out photos"),
    qualityMeters(own, shade),
    growth && comparison(own),
    added != null && h("p", { class: "faint" }, `It adds ${added < 1 ? "under 1" : `about ${Math.round(added)}`} ms to each photo that it runs on, as measured on the training machine.`),
    takes.length
      ? h("p", { class: "note" }, "Expected to take pixels from other classes: ", taken, ".")
      : h("p", { class: "faint" }, "It is not expected to take pixels from any other class."),
    loses.map((one) => h("p", { class: "note" }, `Expected to lose ${percent(one.share)} of its pixels to `, h("strong", {}, named(one.name)), ".")),
    advice.map((line) => remark(name, line)));
}
