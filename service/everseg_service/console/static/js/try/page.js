// The Try page: which photo is shown, and which releases answer for it.

import { byId, fill, focusKeeper, h, redraw, showOnly } from "../dom.js";
import { findsOwnObjects } from "../heads.js";
import { onPick } from "../intake.js";
import { complain } from "../notices.js";
import { eachFile, layoutOf, withOtherChannels } from "../photos.js";
import { Problem, isPassing } from "../problem.js";
import { identity, newest, onSignOut, releaseInfo, store } from "../state/store.js";
import { difference } from "./difference.js";
import { resultPanel, sideName } from "./result.js";
import { Shot } from "./shot.js";
import { cut, onCut, renderSlider, showStored } from "./slider.js";

const ABOVE_ZERO = ["a number above 0", (value) => value > 0];
/** By id, what each field for a number takes. */
const NUMBERS = {
  "try-scale": ABOVE_ZERO,
  "try-pixel": ABOVE_ZERO,
  "try-area": ["a whole number, 0 or more", (value) => Number.isSafeInteger(value) && value >= 0],
  "try-most": ["a whole number above 0", (value) => Number.isSafeInteger(value) && value > 0],
};

let shots = [];
let current = null;
/** How many files have been chosen. Shots keep that order, whichever opens first. */
let chosenFiles = 0;
/** The results on the page: `{shot, key, asked}`, and `failedAt`, the poll count at a temporary failure. */
let shown = {};
// Null stands for the live release, and for no comparison.
const chosen = { release: null, other: null };
/** The numbers as they were last entered, so that a poll sends none that is half typed. */
const entered = {};

export async function take(files) {
  location.hash = "#try";
  const [start, own] = [chosenFiles, []];
  chosenFiles += files.length;
  await eachFile(files, async (file) => {
    const shot = Object.assign(await Shot.open(file), { place: start + files.indexOf(file) });
    shots = [...shots, shot].sort((a, b) => a.place - b.place);
    if (!own.length || (own.includes(current) && shot.place < current.place)) current = shot;
    own.push(shot);
    render();
  }, take);
}

/** The choice also applies to other shots with the same channels, except ordinary photos. */
async function rechannel(shot, learned) {
  const file = await withOtherChannels(shot.file, learned);
  if (!file) return;
  const followers = shots.filter((one) => one !== shot && !file.info.is_plain && layoutOf(one.file) === layoutOf(file));
  for (const old of [shot, ...followers]) {
    const next = Object.assign(await (old === shot ? Shot.of(file) : Shot.open(old.file)), { place: old.place, views: old.views });
    URL.revokeObjectURL((shots.includes(old) ? old : next).photo.url);
    shots = shots.map((one) => (one === old ? next : one));
    if (current === old) current = next;
    render();
  }
}

/** Show `release`, or else the live one, beside `other` if that is given. */
export function compare(other = null, release = null) {
  Object.assign(chosen, { release, other });
  location.hash = "#try";
}

export function render() {
  const { live, releases, classes } = store;
  for (const name of Object.keys(chosen)) if (chosen[name] > newest()?.release) chosen[name] = null;
  const canRefine = [chosen.release ?? live, chosen.other].filter(Boolean).every((number) => releaseInfo(number)?.refiner !== null);
  const hasScale = classes.some(({ card }) => card.head_kind === "pixel");
  const views = { plain: true, refined: canRefine, objects: canRefine || classes.some(findsOwnObjects) };
  for (const option of byId("try-view").options) option.disabled = !views[option.value];
  byId("try-view").title = canRefine ? "" : "Real edges and objects need a release with a refiner: run everseg upgrade.";
  if (!views[byId("try-view").value]) byId("try-view").value = "plain";
  const view = byId("try-view").value;
  const measures = view === "objects" || byId("try-measure").checked;
  showOnly({
    "try-empty": !current,
    "try-work": current,
    "try-most-field": view === "objects",
    "try-scale-field": hasScale,
    "try-measure-field": view !== "objects",
    "try-pixel-field": measures,
  });
  renderSlider();
  const listReleases = (name, first) => redraw(byId(`try-${name}`), [releases, first, chosen[name]], () => [
    h("option", { value: "" }, first),
    releases.map(({ release, change }) => h("option", { value: release, selected: release === chosen[name] }, `${release}: ${change}`)),
  ]);
  listReleases("release", live ? `Live (${live})` : "Live");
  listReleases("other", "Nothing");
  redraw(byId("try-strip"), [shots, current], () => shots.map(thumbnail));
  if (!current || !live) return;
  showResults({
    detail: byId("try-detail").value || null,
    refine: view === "refined",
    objects: view === "objects",
    scale: hasScale ? entered["try-scale"] : null,
    measure: measures || null,
    pixel_size: measures ? entered["try-pixel"] : null,
    min_area: entered["try-area"],
    max_objects: view === "objects" ? entered["try-most"] : null,
  });
}

function thumbnail(shot, index) {
  const onclick = () => {
    current = shot;
    render();
  };
  return h("button", { "aria-pressed": String(shot === current), "data-key": index, title: shot.photo.name, onclick }, h("img", { src: shot.photo.url, alt: shot.photo.name }));
}

/** The slider applies to the first side alone. The other stays as it is served. */
async function showResults(asked) {
  const sides = [[chosen.release ?? store.live, cut], [chosen.other, null]].filter(([release]) => release);
  const queries = sides.map(([release, confidence]) => ({ release, min_confidence: confidence, ...asked }));
  const key = JSON.stringify([queries, queries.map(({ release }) => identity(releaseInfo(release)))]);
  const mayPassNow = shown.failedAt < store.polls && store.connection === "ok";
  if (shown.shot === current && shown.key === key && !mayPassNow) return;
  const [before, shot] = [shown, current];
  const mine = (shown = { shot, key, asked: JSON.stringify([chosen, cut, asked]) });
  const failed = (error) => isPassing(error) && error.code !== "deadline" && (mine.failedAt = store.polls);
  const retry = () => {
    shown = {};
    render();
  };
  const answering = Promise.all(queries.map((query) => shot.masks(query))).catch(() => null); // Each panel reports its own failure.
  // When someone else publishes, keep the old panels until the new ones are ready, so the user is not interrupted.
  if (before.shot === shot && before.asked === mine.asked) await answering;
  if (shown !== mine) return;
  const results = byId("try-results");
  const handlers = { failed, retry, ready: focusKeeper(results), rechannel: (learned) => rechannel(shot, learned) };
  const panels = queries.map((query, side) => resultPanel(shot, query, shot.views[side], handlers));
  results.classList.toggle("pair", queries.length === 2);
  fill(results, panels);
  byId("try-difference").hidden = true;
  const answers = await answering;
  if (!answers || shown !== mine) return;
  if (cut === null) showStored(answers[0]).catch(() => {});
  if (answers.length < 2) return;
  fill(byId("try-difference"), difference(...answers.map((answer, side) => ({ ...answer, name: sideName(queries[side]).toLowerCase() }))));
  byId("try-difference").hidden = false;
}

for (const name of Object.keys(chosen)) {
  byId(`try-${name}`).addEventListener("change", ({ target }) => {
    chosen[name] = Number(target.value) || null;
    render();
  });
}
for (const id of ["try-detail", "try-view", "try-measure"]) byId(id).addEventListener("change", render);
for (const [id, [wanted, isValid]] of Object.entries(NUMBERS)) {
  byId(id).addEventListener("change", ({ target }) => {
    if (target.value && !isValid(target.valueAsNumber)) complain(new Problem(`${target.value} cannot be used: give ${wanted}.`));
    else entered[id] = target.value ? target.valueAsNumber : null;
    target.value = entered[id] ?? "";
    render();
  });
}
onCut(render);
onSignOut(() => {
  for (const { photo } of shots) URL.revokeObjectURL(photo.url);
  [shots, current, shown] = [[], null, {}];
  fill(byId("try-results"));
  render();
});
byId("try-remove").addEventListener("click", () => {
  const place = shots.indexOf(current);
  URL.revokeObjectURL(current.photo.url);
  shots = shots.toSpliced(place, 1);
  current = shots[place] ?? shots.at(-1) ?? null;
  render();
});
byId("try-opacity").addEventListener("input", ({ target }) => {
  byId("try-results").style.setProperty("--mask-opacity", target.value);
});
for (const button of byId("samples").children) {
  const { src } = button.firstChild;
  button.addEventListener("click", async () => take([new File([await (await fetch(src)).blob()], src.split("/").pop())]));
}
// The controls may wrap, and the photo takes the height that they leave.
new ResizeObserver(([{ contentRect }]) => byId("try-work").style.setProperty("--bar", `${contentRect.height}px`)).observe(byId("try-bar"));
onPick("try-files", take);
