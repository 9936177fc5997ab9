// The Review page: unlabelled photos, the doubtful ones first, each answered by one key.

import * as api from "../api.js";
import { catalogue } from "../catalogue.js";
import { byId, fill, h } from "../dom.js";
import { count, named, percent } from "../format.js";
import { onPick } from "../intake.js";
import { Problem, complainOf } from "../notices.js";
import { eachFile, openPhoto, urlOf } from "../photos.js";
import { storeCut } from "../settings.js";
import { examples } from "../teach/examples.js";
import { learn } from "../teach/page.js";
import { overlay } from "../try/overlay.js";
import { cutFor } from "./cut.js";

const KEYS = { y: "yes", n: "no", f: "fix", s: "skip", u: "back" };

const choice = byId("review-class");
/** Of one class: `{name, keeps, waiting, answered, appraising, current}`. */
let round = null;
let isAnswering = false;

export async function take(files) {
  if (!choice.value) throw new Problem("Choose a class first.", "incomplete");
  const name = choice.value;
  const kept = await api.examples(name).catch((error) => (error.code === "upgrade_needed" ? { examples: [] } : Promise.reject(error)));
  if (round?.name !== name) round = { name, waiting: [], answered: [], appraising: 0, current: null };
  const mine = Object.assign(round, { keeps: kept.examples.some(({ state }) => state === "accepted") });
  mine.appraising += files.length;
  render();
  await eachFile(files, (file) => api.appraise(file, name)
    .then((appraisal) => mine.waiting.push({ file, ...appraisal }))
    .finally(() => (mine.appraising--, render())));
  if (mine === round && !round.current) await next();
}

export function render() {
  const chosen = choice.value;
  fill(choice, h("option", { value: "" }, "Choose…"), catalogue.classes.map(({ name }) => h("option", { value: name, selected: name === chosen }, name)));
  byId("review-empty").hidden = Boolean(round);
  byId("review-work").hidden = !round;
  if (!round) return;
  const { name, keeps, waiting, answered, appraising, current } = round;
  const given = answered.filter(({ answer }) => answer !== "skip");
  const cut = cutFor(given.filter(({ unlike }) => unlike > 0).map(({ confidence, answer }) => ({ confidence, yes: answer !== "no" })));
  fill(byId("review-question"), current ? ["Is there a ", named(name), " in this photo?"] : appraising ? "Looking for the doubtful ones…" : "That was the last.");
  byId("review-tally").textContent = [
    `${given.length} answered`, `${waiting.length + Boolean(current)} to go`, appraising && `${appraising} being looked at`, current && `confidence ${percent(current.confidence)}`,
  ].filter(Boolean).join(" · ");
  for (const answer of Object.values(KEYS)) byId(`review-${answer}`).disabled = answer === "back" ? !answered.length : !current;
  fill(byId("review-outcome"), keeps
    ? [h("p", { class: "faint" }, "Each answered photo is kept on the server with the class's examples."),
      h("button", { class: "primary", disabled: !given.length, onclick: () => preview(name) }, "Preview the next version")]
    : [h("p", { class: "note" }, named(name), " has no kept examples, so your answers tune only its confidence setting, and no photo is kept. ",
      "To improve its masks or teach it look-alikes, label twenty or so photos of it under Teach, and learn it afresh."),
    h("button", { class: "primary", disabled: cut === null, onclick: () => storeCut(name, cut) },
      cut === null ? `Answer ${count(6, "doubtful photo")} or more` : `Store ${percent(cut)} as its setting`)]);
}

async function next() {
  const mine = round;
  const current = (mine.current = mine.waiting.sort((a, b) => b.priority - a.priority).shift() ?? null);
  fill(byId("review-stage"));
  render();
  if (!current) return;
  const query = { classes: mine.name, min_confidence: 0, refine: Boolean(catalogue.info(catalogue.live)?.refiner) };
  const opening = (current.opening ??= openPhoto(current.file));
  current.masks ??= api.segment(current.file, query).then(({ segments }) => segments);
  const isShown = () => round === mine && mine.current === current;
  try {
    const photo = await opening;
    const frame = h("div", { class: "frame", "--ratio": photo.width / photo.height }, h("img", { src: urlOf(photo), alt: photo.name }));
    if (isShown()) fill(byId("review-stage"), frame);
    for (const segment of await current.masks) frame.append(...overlay({ ...segment, label: null }, photo));
  } catch (error) {
    complainOf(current.file, error);
    delete current.masks;
  }
}

/** A second key press waits for no photo: it is dropped, since the user has not seen the next one. */
async function answer(given) {
  const { name, keeps, current, waiting, answered } = round;
  if (isAnswering || byId(`review-${given}`).disabled || (given !== "back" && !byId("review-stage").firstChild)) return;
  isAnswering = true;
  try {
    if (given === "back") waiting.push(...[current ?? []].flat(), { ...answered.pop(), priority: Infinity });
    else {
      if (given === "fix") await examples.correct(name, current.file, ((await current.masks) ?? []).map(({ mask }) => mask), false);
      else if (keeps && given !== "skip") await examples.answer(name, current.file, given === "yes" ? "positive" : "negative");
      answered.push({ ...current, answer: given, priority: 0 });
    }
  } finally {
    isAnswering = false;
  }
  if (given === "fix") location.hash = "#teach";
  await next();
}

async function preview(name) {
  await examples.open(name);
  location.hash = "#teach";
  await learn();
}

for (const given of Object.values(KEYS)) byId(`review-${given}`).addEventListener("click", () => answer(given));
addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey, repeat }) => {
  const isElsewhere = byId("review-page").hidden || target.closest("dialog, input, select");
  if (round && !isElsewhere && !(ctrlKey || metaKey || altKey || repeat) && key in KEYS) answer(KEYS[key]);
});
choice.addEventListener("change", () => {
  const files = round ? [...round.answered, ...[round.current ?? []].flat(), ...round.waiting].map(({ file }) => file) : [];
  round = null;
  choice.blur();
  render();
  if (files.length && choice.value) take(files);
});
onPick("review-files", take);
