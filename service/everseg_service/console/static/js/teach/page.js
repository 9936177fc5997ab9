// The Teach page: the examples, the class's name and layer, and the button that learns.

import * as api from "../api.js";
import { catalogue } from "../catalogue.js";
import { ask } from "../dialog.js";
import { byId, download, fill, h } from "../dom.js";
import { count, nameKey, named } from "../format.js";
import { onPick } from "../intake.js";
import { Problem, settle } from "../notices.js";
import { eachFile } from "../photos.js";
import { examples } from "./examples.js";
import { job } from "./job.js";
import * as legacy from "./legacy.js";
import * as painter from "./painter.js";
import { previews, report } from "./report.js";
import { renderStrip } from "./strip.js";
import * as upload from "./upload.js";

const nameField = byId("class-name");
const layerField = byId("class-layer");
let source = "paint";

/** The report that is shown, if its classes went live. */
let published = null;
const isPainting = () => source === "paint";

function useSource(next) {
  source = next;
  byId("teach-source").querySelector(`[value="${source}"]`).checked = true;
  render();
}

/** A zip is an export, and anything else is a photo to label. */
export async function take(files) {
  settle("incomplete");
  if (files.some((file) => /\.zip$/i.test(file.name))) {
    if (files.length > 1) throw new Problem("Give one zip at a time, with everything in it.", "incomplete");
    useSource("export");
    return upload.choose(files[0]);
  }
  useSource("paint");
  const name = nameField.value.trim() || (await askForName());
  if (!name) return;
  await examples.open(name);
  const kept = new Map();
  await eachFile(files, async (file) => kept.set(file, await api.keep(name, file)));
  await examples.refresh();
  if (kept.size && examples.name === name) examples.select(kept.get(files.find((file) => kept.has(file))).photo);
}

async function askForName() {
  const input = h("input", { required: true, maxlength: 200, dir: "auto", list: "class-names" });
  return (await ask("What do these photos show?", "Continue", h("label", {}, "Name", input))) && input.value.trim();
}

export function render() {
  const [painting, hasExamples] = [isPainting(), examples.list.length > 0];
  const visible = {
    "paint-source": painting,
    "paint-empty": !hasExamples,
    "paint-work": hasExamples,
    "paint-fields": painting,
    sets: painting && examples.sets.length > 0,
    "set-actions": painting && examples.kept.examples.length > 0,
    tally: painting && hasExamples,
    "export-source": !painting,
    "export-fields": !painting,
  };
  for (const [id, shown] of Object.entries(visible)) byId(id).hidden = !shown;
  fill(byId("set"),
    h("option", { value: "" }, "Choose…"),
    examples.sets.map(({ name }) => h("option", { value: name, selected: nameKey(name) === nameKey(examples.name) }, name)));
  renderStrip();
  painter.render();
  renderForm();
}

function renderForm() {
  const known = isPainting() && catalogue.find(examples.name);
  const [labelled, absent, left] = [["mask", "positive"], ["negative"], ["unlabelled"]].map((kinds) => examples.those(...kinds).length);
  layerField.placeholder = known?.layer ?? "default";
  fill(byId("tally"),
    h("strong", {}, `${labelled} with it`), `, ${absent} without`,
    left > 0 && h("span", { class: "faint" }, ` · ${left} unlabelled will be left out`));
  fill(byId("cautions"),
    known && !examples.hasAccepted && h("p", { class: "note" },
      named(known.name), ` was learned from ${count(known.card.images, "photo")} that the server does not have. `,
      `Its next version would be learned only from the ${labelled} here, so it may well be worse.`),
    isPainting() && Object.entries(examples.kept.set_aside).map(([batch, photos]) =>
      h("p", { class: "note row" }, `${count(photos, "photo")} set aside, unused.`,
        h("button", { class: "quiet", onclick: () => forget(photos, batch) }, "Delete those"))));
  byId("learn").textContent = known ? "Preview the next version" : "Learn";
  byId("learn").disabled = job.busy;
}

/** A class that is live gets a dry run first. */
export function learn() {
  settle("incomplete");
  published = null;
  return job.start(async () => {
    const layer = layerField.value.trim();
    if (!isPainting()) return upload.fields(layer);
    if (!(await painter.settled())) throw new Problem("This photo's labels are not saved yet.", "incomplete");
    if (!nameField.value.trim()) throw new Problem("Give the class a name first.", "incomplete");
    await Promise.all([examples.open(nameField.value.trim()), catalogue.refresh()]);
    if (!examples.those("mask", "positive").length) throw new Problem("Label the class in at least one photo first.", "incomplete");
    const isLive = Boolean(catalogue.find(examples.name));
    const afresh = isLive && !examples.hasAccepted;
    return { classes: examples.name, layer, add: true, replace: afresh, dry_run: isLive, if_release: isLive && catalogue.newest.release };
  });
}

function showResult({ detail: { inspection, result, options } }) {
  if (inspection) return upload.showInspection(inspection);
  const { classes, layer, replace, if_release: seen } = options;
  const publish = (force) => job.start(async () => ({ classes, layer, add: true, replace, force, if_release: seen }));
  job.show(report(result, options.dry_run && publish));
  fill(byId("previews"), previews(result));
  published = result.release && result;
  examples.refresh(true).catch(() => {});
}

async function saveExamples() {
  await painter.settled();
  const { name } = examples;
  download(await api.exportExamples(name), `${name} examples.zip`);
}

async function forget(photos, batch) {
  const { name, kept } = examples;
  const body = h("p", {}, `${count(photos, "photo")} and their labels will be deleted from the server for good. Served classes stay.`);
  if (await ask("Delete these examples?", "Delete", body)) await api.forget(name, kept.version, batch).finally(() => examples.refresh());
}

function listNames() {
  const options = (names) => [...new Set(names)].map((value) => h("option", { value }));
  fill(byId("class-names"), options(catalogue.classes.map(({ name }) => name)));
  fill(byId("layer-names"), options(catalogue.classes.map(({ layer }) => layer)));
}

function dropStaleReport() {
  const isLive = ({ digest }) => catalogue.classes.some((entry) => entry.digest === digest);
  if (job.busy || !published || !(catalogue.newest?.release > published.release) || published.classes.every(isLive)) return;
  published = null;
  job.forget();
}

function openClass(name) {
  if (nameKey(name) !== nameKey(examples.name)) {
    layerField.value = "";
    job.forget();
  }
  return examples.open(name);
}

/** What other tabs and admins do shows here. A user who is signed out is not asked to sign in for it. */
function follow() {
  if (!byId("teach-page").hidden) Promise.all([examples.refresh(true), examples.refreshSets()]).catch(() => {});
}

catalogue.addEventListener("change", listNames);
for (const sender of [catalogue, job]) sender.addEventListener("change", dropStaleReport);
catalogue.addEventListener("poll", follow);
addEventListener("hashchange", () => setTimeout(follow));
job.addEventListener("change", renderForm);
job.addEventListener("done", showResult);
examples.addEventListener("change", render);
examples.addEventListener("open", () => {
  nameField.value = examples.name;
  useSource("paint");
});
nameField.addEventListener("change", () => openClass(nameField.value.trim()));
byId("teach-source").addEventListener("change", ({ target }) => useSource(target.value));
byId("teach-form").addEventListener("submit", (event) => {
  event.preventDefault();
  learn();
});
// Enter there ends the typing. It must not also learn the class that it has just opened.
nameField.addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), nameField.blur()));
byId("set").addEventListener("change", ({ target }) => openClass(target.value));
byId("new-class").addEventListener("click", () => openClass("").then(() => nameField.focus()));
byId("save-examples").addEventListener("click", saveExamples);
byId("forget-examples").addEventListener("click", () => forget(new Set(examples.kept.examples.map(({ photo }) => photo)).size));
onPick("teach-files", take);
onPick("export-file", take);

nameField.value = examples.name;
job.resume();
legacy.offer();
