// The Try page: which photo is shown, and which releases answer for it.

import { catalogue, identity } from "../catalogue.js";
import { byId, fill, h } from "../dom.js";
import { listed, percent } from "../format.js";
import { onPick } from "../intake.js";
import { eachFile, openPhoto, urlOf } from "../photos.js";
import { resultPanel } from "./result.js";
import { Shot } from "./shot.js";

const shots = [];
let current = null;
let shown = {};
// Null stands for the live release, and for no comparison.
const chosen = { release: null, other: null };

// Null leaves each class its stored setting.
let cut = null;
export async function take(files) {
  location.hash = "#try";
  let first = null;
  await eachFile(files, async (file) => {
    const photo = await openPhoto(file);
    let shot = shots.find((known) => known.photo.key === photo.key);
    if (!shot) shots.push((shot = new Shot(file, photo)));
    if (!first) current = first = shot;
    render();
  });
}

/** Show the live release, beside `other` if that is given. */
export function compare(other = null) {
  Object.assign(chosen, { release: null, other });
  location.hash = "#try";
}

export const hasPhotos = () => shots.length > 0;

export function render() {
  for (const name of Object.keys(chosen)) if (chosen[name] > catalogue.newest?.release) chosen[name] = null;
  const canRefine = [chosen.release ?? catalogue.live, chosen.other].filter(Boolean).every((number) => catalogue.info(number)?.refiner);
  for (const option of byId("try-view").options) option.disabled = option.value !== "plain" && !canRefine;
  byId("try-view").title = canRefine ? "" : "Real edges and objects need a release with a refiner: run everseg upgrade.";
  byId("try-cut-value").textContent = cut === null ? "as stored" : percent(cut);
  byId("try-cut-reset").hidden = cut === null;
  byId("try-empty").hidden = hasPhotos();
  byId("try-work").hidden = !hasPhotos();
  listReleases(byId("try-release"), catalogue.live ? `Live (${catalogue.live})` : "Live", chosen.release);
  listReleases(byId("try-other"), "Nothing", chosen.other);
  fill(byId("try-strip"), shots.map(thumbnail));
  if (current && catalogue.live) showResults(canRefine ? byId("try-view").value : "plain");
}

function listReleases(select, first, value) {
  fill(select,
    h("option", { value: "" }, first),
    catalogue.releases.map(({ release, change }) => h("option", { value: release }, `${release}: ${change}`)));
  select.value = value ?? "";
}

function thumbnail(shot) {
  const onclick = () => {
    current = shot;
    render();
  };
  return h("button", { "aria-pressed": String(shot === current), "data-key": shot.photo.key, onclick },
    h("img", { src: urlOf(shot.photo), alt: shot.photo.name }));
}

async function showResults(view) {
  const asked = { detail: byId("try-detail").value || null, min_confidence: cut, refine: view === "refined", objects: view === "objects" };
  const queries = [chosen.release ?? catalogue.live, chosen.other].filter(Boolean).map((release) => ({ release, ...asked }));
  const key = JSON.stringify([current.photo.key, queries, queries.map(({ release }) => identity(catalogue.info(release)))]);
  if (shown.key === key) return;
  const mine = (shown = { key });
  const retry = () => {
    shown = {};
    render();
  };
  const results = byId("try-results");
  results.classList.toggle("pair", queries.length === 2);
  fill(results, queries.map((query) => resultPanel(current, query, retry)));
  byId("try-difference").hidden = true;
  if (queries.length < 2 || asked.objects) return;
  // Each panel reports its own failure.
  const answers = await Promise.all(queries.map((query) => current.masks(query))).catch(() => null);
  if (!answers || shown !== mine) return;
  fill(byId("try-difference"), difference(...answers));
  byId("try-difference").hidden = false;
}

function difference(one, other) {
  const match = (answer, { id }) => answer.regions.find((segment) => segment.id === id);
  const only = (answer, rival) => answer.regions.filter((segment) => !match(rival, segment));
  const moved = one.regions.filter((segment) => (match(other, segment) ?? segment).mask.counts !== segment.mask.counts);
  const parts = [
    [`Only in release ${one.release}: `, only(one, other)],
    [`Only in release ${other.release}: `, only(other, one)],
    ["Different masks: ", moved],
  ].filter(([, segments]) => segments.length);
  if (!parts.length) return "Both releases give the same masks, to the pixel.";
  return parts.map(([title, segments]) => [title, h("strong", {}, listed(segments.map(({ label }) => label))), ". "]);
}

for (const name of Object.keys(chosen)) {
  byId(`try-${name}`).addEventListener("change", ({ target }) => {
    chosen[name] = Number(target.value) || null;
    render();
  });
}
for (const id of ["try-detail", "try-view"]) byId(id).addEventListener("change", render);
byId("try-cut").addEventListener("change", ({ target }) => {
  cut = Number(target.value);
  render();
});
byId("try-cut-reset").addEventListener("click", () => {
  [cut, byId("try-cut").value] = [null, 0.5];
  render();
});
byId("try-remove").addEventListener("click", () => {
  const place = shots.indexOf(current);
  shots.splice(place, 1);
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
