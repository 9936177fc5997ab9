// One release's answer for one photo: masks, legend, tags, routing, and ways to correct it.

import { mend, sayNo } from "../answers.js";
import { channelName, factsOf } from "../channels.js";
import { fill, h } from "../dom.js";
import { colour, listed, named, percent } from "../format.js";
import { isAnomaly } from "../heads.js";
import { meter } from "../meters.js";
import { notify } from "../notices.js";
import { insist, plainWords } from "../problem.js";
import { storeCut } from "../settings.js";
import { openClass } from "../state/examples.js";
import { isInOutbox } from "../state/outbox.js";
import { classesOf } from "../state/registry.js";
import { takeBack } from "../state/sending.js";
import { findClass, store } from "../state/store.js";
import { changedBy } from "./difference.js";
import { measurements } from "./measurements.js";
import { objectsOverlay, segmentOverlay } from "./overlay.js";

const FEWEST_TAGS = 4;
const SCALE_HELP = "The assumed size of objects, relative to those in the class's examples";

/** The name of one side of a comparison: its release, and any threshold being tried. */
export const sideName = ({ release, min_confidence: cut }) => `Release ${release}${cut === null ? "" : ` at ${percent(cut)}`}`;

/**
 * `view` is one of the shot's. `ready()` is called once the panel is filled, `failed(error)` is told of a failure, and `retry` is offered for it.
 * `rechannel(learned)` shows a class's channels of the file, or asks which.
 */
export function resultPanel(shot, query, view, { failed, retry, ready, rechannel }) {
  const { photo } = shot;
  const frame = h("div", { class: "frame", "--ratio": photo.width / photo.height },
    h("img", { src: photo.url, alt: photo.name, draggable: "false" }));
  const time = h("span", { class: "faint figure", role: "status" }, "Looking…");
  const findings = h("div", { class: "findings" }, h("header", {}, h("h2", {}, sideName(query)), time, aboutFile(shot.file, view, rechannel)));
  const panel = h("article", { class: "panel result waiting", "aria-label": sideName(query) },
    h("div", { class: "stage" }, frame), findings);

  async function complete() {
    const answer = await shot.masks(query).finally(() => panel.classList.remove("waiting"));
    time.textContent = `${answer.width} × ${answer.height} · ${Math.round(answer.milliseconds)} ms`;
    const stages = answer.stages.map(([name, milliseconds]) => `${name}: ${milliseconds} ms`);
    time.title = ["From sending the photo to having its masks. On the server:", ...stages].join("\n");
    const classes = [...Map.groupBy(answer.regions, ({ id }) => id).values()];
    const drawn = new Map(classes.map((regions) => [regions, query.objects ? objectsOverlay(regions, photo) : segmentOverlay(regions[0], photo)]));
    frame.append(...classes.toSorted((a, b) => areaOf(b) - areaOf(a)).flatMap((regions) => drawn.get(regions)));
    const rows = classes.map((regions) => legendRow(regions, answer, shot, view, drawn.get(regions)));
    const title = query.objects ? "Objects" : "Masks";
    const tags = h("ul", { class: "meters", "aria-label": "Tags" }, h("li", { class: "off" }, "Looking…"));
    const verdicts = h("div", { class: "verdicts" });
    const setting = query.min_confidence !== null && h("section", { class: "missed" });
    findings.append(...[
      answer.unchecked?.length > 0 && uncheckedNotice(answer),
      verdicts,
      section(title, rows.length ? h("ul", { class: "legend", "aria-label": title }, rows) : h("p", {}, "Nothing that this release knows.")),
      answer.truncated.length > 0 && limitNotice(answer),
      answer.other_channels && channelNotices(answer, view, rechannel),
      setting,
      section("Tags", tags),
      answer.routed && section("Routed", routing(answer)),
      h("footer", {}, missed(shot, view)),
    ].filter(Boolean));
    if (answer.regions[0]?.measures) measurements(panel, answer, frame, shot.file, query.pixel_size, view);
    ready();
    if (setting && panel.isConnected) {
      fill(setting, storing(answer, await shot.masks({ ...query, min_confidence: null }), query, view));
      ready();
    }
    if (!panel.isConnected) return;
    const tagged = await shot.tags(query);
    fill(tags, tagRows(tagged));
    fill(verdicts, passes(answer, tagged, await classesOf(query.release)));
  }

  complete().catch((error) => {
    time.textContent = "";
    failed(error);
    findings.firstChild.after(h("div", {},
      h("p", { class: "bad", role: "alert" }, plainWords(error)),
      h("button", { onclick: retry }, "Try again")));
  });
  return panel;
}

const section = (title, content) => h("section", {}, h("h3", { class: "caption" }, title), content);

const areaOf = (regions) => regions.reduce((sum, { area }) => sum + area, 0);

const limitNotice = ({ truncated, counts }) =>
  h("div", {}, h("p", { class: "note" }, "This photo reached a limit for ", listed(truncated),
    counts ? ". The count may be low, and some edges rough." : ". Some edges are rough."));

const uncheckedNotice = ({ unchecked }) =>
  h("div", {}, h("p", { class: "note" }, "This photo was not checked for ", listed(unchecked), ". The photo is too unlike the examples, so there is no verdict."));

/** A photo is good only if the class checked it and its tag is absent. A missing mask is not enough: a filter may have dropped it. */
function passes({ regions, unchecked = [] }, tagged, classes) {
  const others = new Set([...regions.map(({ label }) => label), ...unchecked, ...tagged.unchecked]);
  const names = tagged.tags.filter(({ label, present }) => !present && !others.has(label)).map(({ label }) => label);
  return classes.filter(({ name, card }) => isAnomaly(card) && names.includes(name))
    .map(({ name }) => h("p", {}, h("span", { class: "chip good" }, "Good"), " Checked for ", named(name), ": it is like the good parts."));
}

function aboutFile(file, view, rechannel) {
  const hasChoice = !file.info || file.info.channels.length > 1;
  return h("p", { class: "row faint about-file" },
    h("bdi", { class: "file-name" }, file.name),
    h("bdi", {}, factsOf(file)),
    hasChoice && h("button", { class: "quiet end", "data-key": `${view.side} channels`, onclick: () => rechannel() }, "Channels"));
}

const channelNotices = ({ other_channels: others }, view, rechannel) => h("div", {}, Object.entries(others).map(([name, learned]) =>
  h("p", { class: "note" }, named(name), " was learned from other channels: ", listed(learned.map(channelName)), ". ",
    h("button", { class: "quiet", "data-key": `${view.side} channels of ${name}`, onclick: () => rechannel(learned) }, "Show those"))));

function legendRow(regions, answer, shot, view, elements) {
  const [segment] = regions;
  const light = (on) => () => elements.forEach((element) => element.classList.toggle("lit", on));
  const hide = () => elements.forEach((element) => (element.hidden = view.hidden.has(segment.id)));
  const onchange = ({ target }) => (view.hidden[target.checked ? "delete" : "add"](segment.id), hide());
  const keyed = (what) => ({ "data-key": `${view.side} ${what} ${segment.id}` });
  const action = (text, onclick) => h("button", { class: "quiet", "aria-label": `${text}: ${segment.label}`, ...keyed(text), onclick }, text);
  hide();
  const cover = `${percent(areaOf(regions) / (answer.width * answer.height))} of the photo`;
  return h("li", { "--colour": colour(segment.id), onpointerenter: light(true), onpointerleave: light(false) },
    h("label", { class: "inline" },
      h("input", { type: "checkbox", checked: !view.hidden.has(segment.id), ...keyed("shown"), onchange }),
      named(segment.label),
      answer.counts && h("span", { class: "chip on" }, `× ${regions.length.toLocaleString("en")}`),
      segment.scale && h("span", { class: "chip", title: SCALE_HELP }, `scale ${Number(segment.scale.toPrecision(3))}×`),
      segment.layer !== "default" && h("span", { class: "chip", title: "Layer" }, named(segment.layer)),
      h("span", { class: "figure end", title: "Confidence" }, percent(segment.confidence))),
    h("div", { class: "row" },
      h("span", { class: "faint" }, cover),
      h("span", { class: "end" }),
      action("Fix mask", () => mend(segment.label, shot.file, regions, Boolean(answer.counts))),
      action("False alarm", () => falseAlarm(segment.label, shot))));
}

/** A class that did not look is neither present nor absent. */
function tagRows({ tags, unchecked }) {
  return tags.filter(({ label }) => !unchecked.includes(label)).filter((tag, rank) => tag.present || rank < FEWEST_TAGS).map(({ label, confidence, present }) => {
    const id = present && findClass(label)?.id;
    const name = [named(label), h("span", { class: "unseen" }, present ? " (present)" : " (absent)")];
    return meter(name, confidence, { class: !present && "off", ...(id && { "--colour": colour(id) }) });
  });
}

function routing({ routed, segments }) {
  const kept = new Set(segments.map(({ label }) => label));
  if (!routed.length) return h("p", { class: "faint" }, "No class was likely enough to be looked for.");
  return [
    h("ul", { class: "chips", "aria-label": "Routed" },
      routed.map((name) => h("li", { class: kept.has(name) ? "chip on" : "chip" }, named(name)))),
    h("p", { class: "faint" }, "Only these were likely enough for a closer look."),
  ];
}

/** Offer to store the threshold. Preselect the class that it changed, or else a class in the photo, or none. */
function storing(tried, stored, { min_confidence: cut, objects }, view) {
  const inPhoto = [...changedBy(cut, tried, stored), ...tried.regions.map(({ label }) => label)];
  const names = new Set([...inPhoto, ...(tried.routed ?? []), ...store.classes.map(({ name }) => name)]);
  const picked = view.picked?.cut === cut ? view.picked.name : inPhoto[0];
  const choice = h("select", { "data-key": "setting", onchange: () => (view.picked = { cut, name: choice.value }) },
    !names.has(picked) && h("option", { value: "" }, "Choose…"),
    [...names].map((name) => h("option", { value: name, selected: name === picked }, name)));
  const onclick = () => {
    insist(() => choice.value, "Choose a class first.");
    return storeCut(choice.value, cut, objects);
  };
  return [h("label", {}, `Make ${percent(cut)} the setting of`, choice), h("button", { "data-key": "store", onclick }, "Store")];
}

/** The field is the same one in each of the view's panels, so it keeps its text and its caret. */
function missed(shot, view) {
  const name = (view.missing ??= h("input", { list: "class-names", placeholder: "Name it", maxlength: 200, dir: "auto", size: 8, "data-key": `${view.side} missing` }));
  const onsubmit = async (event) => {
    event.preventDefault();
    insist(() => name.value.trim(), "Name what is missing first.");
    await mend(name.value.trim(), shot.file, [], true);
  };
  return h("form", { class: "missed", autocomplete: "off", onsubmit },
    h("label", {}, "Something missing?", name), h("button", { "data-key": `${view.side} label` }, "Label it"));
}

async function falseAlarm(name, { file }) {
  const receipt = sayNo(name, file);
  const [isSaved, undo] = [await receipt.saved, { label: "Undo", run: () => takeBack(receipt) }];
  await openClass(name).catch(() => {}); // So that Teach shows it.
  if (isSaved) notify([isAnomaly(findClass(name)?.card) ? "Kept as a good part of " : "Kept as a photo without ", named(name), ", for its next version."], undo);
  else if (isInOutbox(receipt.edit)) notify("That is not saved yet. It waits in this browser.", undo);
}
