// The Try page: which photo is shown, and which releases answer for it.

import { byId, fill, h, redraw, say, showOnly } from "../dom.js";
import { listed, percent } from "../format.js";
import { onPick } from "../intake.js";
import { complain } from "../notices.js";
import { eachFile } from "../photos.js";
import { Problem, isPassing } from "../problem.js";
import { identity, newest, releaseInfo, store } from "../state/store.js";
import { resultPanel, sideName } from "./result.js";
import { Shot } from "./shot.js";

const SETTLE_MILLISECONDS = 300;

const slider = byId("try-cut");
let shots = [];
let current = null;
/** The results on the page: `{shot, key}`, and `failedAt`, the poll at which a passing failure came. */
let shown = {};
// Null stands for the live release, and for no comparison.
const chosen = { release: null, other: null };
// Null leaves each class its stored setting.
let cut = null;
let [pending, isKeyDown] = [null, false];
/** The numbers as they were last entered, so that a poll sends none that is half typed. */
const entered = { "try-scale": null, "try-pixel": null };

export async function take(files) {
  location.hash = "#try";
  let first = null;
  await eachFile(files, async (file) => {
    const shot = await Shot.open(file);
    shots = [...shots, shot];
    if (!first) current = first = shot;
    render();
  }, take);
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
  const views = { plain: true, refined: canRefine, objects: canRefine || hasScale };
  for (const option of byId("try-view").options) option.disabled = !views[option.value];
  byId("try-view").title = canRefine ? "" : "Real edges and objects need a release with a refiner: run everseg upgrade.";
  if (!views[byId("try-view").value]) byId("try-view").value = "plain";
  const view = byId("try-view").value;
  const measures = view === "objects" || byId("try-measure").checked;
  showOnly({
    "try-empty": !current,
    "try-work": current,
    "try-cut-reset": cut !== null,
    "try-scale-field": hasScale,
    "try-measure-field": view !== "objects",
    "try-pixel-field": measures,
  });
  if (!pending) say(byId("try-cut-value"), cut === null ? "as stored" : percent(cut));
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
  });
}

function thumbnail(shot, index) {
  const onclick = () => {
    current = shot;
    render();
  };
  return h("button", { "aria-pressed": String(shot === current), "data-key": index, onclick }, h("img", { src: shot.photo.url, alt: shot.photo.name }));
}

/** The slider applies to the first side alone. The other stays as it is served. */
async function showResults(asked) {
  const sides = [[chosen.release ?? store.live, cut], [chosen.other, null]].filter(([release]) => release);
  const queries = sides.map(([release, confidence]) => ({ release, min_confidence: confidence, ...asked }));
  const key = JSON.stringify([queries, queries.map(({ release }) => identity(releaseInfo(release)))]);
  const mayPassNow = shown.failedAt < store.polls && store.connection === "ok";
  if (shown.shot === current && shown.key === key && !mayPassNow) return;
  const mine = (shown = { shot: current, key });
  const failed = (error) => isPassing(error) && error.code !== "deadline" && (mine.failedAt = store.polls);
  const retry = () => {
    shown = {};
    render();
  };
  const results = byId("try-results");
  results.classList.toggle("pair", queries.length === 2);
  fill(results, queries.map((query) => resultPanel(current, query, { failed, retry })));
  byId("try-difference").hidden = true;
  if (queries.length < 2 || asked.objects) return;
  // Each panel reports its own failure.
  const answers = await Promise.all(queries.map((query) => current.masks(query))).catch(() => null);
  if (!answers || shown !== mine) return;
  fill(byId("try-difference"), difference(...answers.map((answer, side) => ({ ...answer, name: sideName(queries[side]).toLowerCase() }))));
  byId("try-difference").hidden = false;
}

function difference(one, other) {
  const match = (answer, { id }) => answer.regions.find((segment) => segment.id === id);
  const only = (answer, rival) => answer.regions.filter((segment) => !match(rival, segment));
  const moved = one.regions.filter((segment) => (match(other, segment) ?? segment).mask.counts !== segment.mask.counts);
  const parts = [
    [`Only in ${one.name}: `, only(one, other)],
    [`Only in ${other.name}: `, only(other, one)],
    ["Different masks: ", moved],
  ].filter(([, segments]) => segments.length);
  if (!parts.length) return "Both sides give the same masks, to the pixel.";
  return parts.map(([title, segments]) => [title, h("strong", {}, listed(segments.map(({ label }) => label))), ". "]);
}

for (const name of Object.keys(chosen)) {
  byId(`try-${name}`).addEventListener("change", ({ target }) => {
    chosen[name] = Number(target.value) || null;
    render();
  });
}
for (const id of ["try-detail", "try-view", "try-measure"]) byId(id).addEventListener("change", render);
for (const id of ["try-scale", "try-pixel"]) {
  byId(id).addEventListener("change", ({ target }) => {
    if (target.valueAsNumber <= 0) complain(new Problem(`${target.value} cannot be used: give a number above 0.`));
    else entered[id] = target.valueAsNumber || null;
    target.value = entered[id] ?? "";
    render();
  });
}

// A key that is held changes the slider many times a second. The server is asked once it has come to rest.
function settleCut() {
  clearTimeout(pending);
  pending = setTimeout(() => {
    if (isKeyDown) return settleCut();
    [cut, pending] = [slider.valueAsNumber, null];
    render();
  }, SETTLE_MILLISECONDS);
}
slider.addEventListener("input", () => say(byId("try-cut-value"), percent(slider.valueAsNumber)));
slider.addEventListener("change", settleCut);
for (const type of ["keydown", "keyup", "blur"]) slider.addEventListener(type, () => (isKeyDown = type === "keydown"));
byId("try-cut-reset").addEventListener("click", () => {
  clearTimeout(pending);
  [cut, pending, slider.value] = [null, null, 0.5];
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
onPick("try-files", take);
