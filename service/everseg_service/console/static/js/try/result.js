// One release's answer for one photo: masks, legend, tags, routing, and ways to correct it.

import { catalogue } from "../catalogue.js";
import { fill, h } from "../dom.js";
import { colour, named, percent } from "../format.js";
import { meter } from "../meters.js";
import { notify, plainWords } from "../notices.js";
import { urlOf } from "../photos.js";
import { canvasToRuns, segmentToCanvas } from "../runs.js";
import { lesson } from "../teach/lesson.js";
import { overlay } from "./overlay.js";

const FEWEST_TAGS = 4;

export function resultPanel(shot, query, retry) {
  const { photo } = shot;
  const frame = h("div", { class: "frame", "--ratio": photo.width / photo.height },
    h("img", { src: urlOf(photo), alt: photo.name, draggable: "false" }));
  const time = h("span", { class: "faint figure", role: "status" }, "Looking…");
  const findings = h("div", { class: "findings" }, h("header", {}, h("h2", {}, `Release ${query.release}`), time));
  const panel = h("article", { class: "panel result waiting", "aria-label": `Release ${query.release}` },
    h("div", { class: "stage" }, frame), findings);

  async function complete() {
    const answer = await shot.segment(query).finally(() => panel.classList.remove("waiting"));
    time.textContent = `${answer.width} × ${answer.height} · ${Math.round(answer.milliseconds)} ms`;
    const stages = answer.stages.map(([name, milliseconds]) => `${name}: ${milliseconds} ms`);
    time.title = ["From sending the photo to having its masks. On the server:", ...stages].join("\n");
    const drawn = new Map(answer.segments.map((segment) => [segment, overlay(segment, photo)]));
    frame.append(...answer.segments.toSorted((a, b) => b.area - a.area).flatMap((segment) => drawn.get(segment)));
    const rows = answer.segments.map((segment) => legendRow(segment, answer, photo, drawn.get(segment)));
    const tags = h("ul", { class: "meters", "aria-label": "Tags" });
    findings.append(
      section("Masks", rows.length ? h("ul", { class: "legend", "aria-label": "Masks" }, rows) : h("p", {}, "Nothing that this release knows.")),
      section("Tags", tags),
      section("Routed", routing(answer)),
      h("footer", {}, missed(photo)));
    if (panel.isConnected) fill(tags, tagRows(await shot.tags(query)));
  }

  complete().catch((error) => {
    time.textContent = "";
    findings.firstChild.after(h("div", {},
      h("p", { class: "bad", role: "alert" }, plainWords(error)),
      h("button", { onclick: retry }, "Try again")));
  });
  return panel;
}

const section = (title, content) => h("section", {}, h("h3", { class: "caption" }, title), content);

function legendRow(segment, answer, photo, elements) {
  const light = (on) => () => elements.forEach((element) => element.classList.toggle("lit", on));
  const onchange = ({ target }) => elements.forEach((element) => (element.hidden = !target.checked));
  const action = (text, onclick) => h("button", { class: "quiet", "aria-label": `${text}: ${segment.label}`, onclick }, text);
  const cover = `${percent(segment.area / (answer.width * answer.height))} of the photo`;
  return h("li", { "--colour": colour(segment.id), onpointerenter: light(true), onpointerleave: light(false) },
    h("label", { class: "inline" },
      h("input", { type: "checkbox", checked: true, onchange }),
      named(segment.label),
      segment.layer !== "default" && h("span", { class: "chip", title: "Layer" }, named(segment.layer)),
      h("span", { class: "figure end", title: "Confidence" }, percent(segment.confidence))),
    h("div", { class: "row" },
      h("span", { class: "faint" }, cover),
      h("span", { class: "end" }),
      action("Fix mask", () => paint(segment.label, photo, canvasToRuns(segmentToCanvas(segment, photo)))),
      action("False alarm", () => falseAlarm(segment.label, photo))));
}

function tagRows({ tags }) {
  return tags.filter((tag, rank) => tag.present || rank < FEWEST_TAGS).map(({ label, confidence, present }) => {
    const id = present && catalogue.find(label)?.id;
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

function missed(photo) {
  const name = h("input", { list: "class-names", placeholder: "Name it", maxlength: 200, dir: "auto", size: 8 });
  const onsubmit = (event) => {
    event.preventDefault();
    paint(name.value.trim(), photo);
  };
  return h("form", { class: "missed", autocomplete: "off", onsubmit },
    h("label", {}, "Something missing?", name), h("button", {}, "Paint it"));
}

async function paint(name, photo, runs) {
  await lesson.openFor(name);
  await lesson.add(photo, runs);
  location.hash = "#teach";
}

async function falseAlarm(name, photo) {
  await lesson.openFor(name);
  await lesson.update(await lesson.add(photo), { absent: true });
  notify(["Kept as a photo without ", named(name), ", for its next version."], { label: "See examples", href: "#teach" });
}
