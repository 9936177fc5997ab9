// The Teach page: the examples, the class's name and layer, and the button that learns.

import { catalogue } from "../catalogue.js";
import { ask } from "../dialog.js";
import { byId, download, fill, h } from "../dom.js";
import { count, named } from "../format.js";
import { onPick } from "../intake.js";
import { Problem } from "../notices.js";
import { openPhotos, urlOf } from "../photos.js";
import { examplesToZip } from "./dataset.js";
import { job } from "./job.js";
import { lesson, stateOf } from "./lesson.js";
import * as painter from "./painter.js";

const nameField = byId("class-name");
const layerField = byId("class-layer");
let source = "paint";
let exported = null;

const className = () => nameField.value.trim();
const isPainting = () => source === "paint";

function useSource(next) {
  const changed = next !== source;
  source = next;
  byId("teach-source").querySelector(`[value="${source}"]`).checked = true;
  // A kept lesson's name is not meant for an export, and what is typed for one must not rename it.
  if (changed && lesson.record.id) showRecord(isPainting() ? lesson.record : { name: "", layer: "" });
  render();
}

/** A zip is an export, and anything else is a photo to paint. */
export async function take(files) {
  const isZip = (file) => /\.zip$/i.test(file.name);
  if (files.some(isZip)) {
    if (files.length > 1) throw new Problem("Give one zip at a time, with everything in it.");
    [exported] = files;
    return useSource("export");
  }
  useSource("paint");
  if (!lesson.record.id) await lesson.describe({ name: className(), layer: layerField.value.trim() });
  let first = null;
  for await (const { photo } of openPhotos(files)) {
    const example = await lesson.add(photo);
    lesson.select((first ??= example));
  }
}

export function render() {
  const painting = isPainting();
  const hasExamples = lesson.examples.length > 0;
  const visible = {
    "paint-source": painting,
    "paint-empty": !hasExamples,
    "paint-work": hasExamples,
    lessons: painting && lesson.kept.length > 0,
    "lesson-actions": painting && hasExamples,
    tally: painting && hasExamples,
    "export-source": !painting,
    "export-replace": !painting,
  };
  for (const [id, shown] of Object.entries(visible)) byId(id).hidden = !shown;
  if (exported) byId("export-name").textContent = `${exported.name} (${(exported.size / 2 ** 20).toFixed(1)} MiB)`;
  fill(byId("lesson"),
    !lesson.record.id && h("option", { selected: true, disabled: true }, "Choose…"),
    lesson.kept.map(({ id, name }) => h("option", { value: id, selected: id === lesson.record.id }, name || "Unnamed")));
  fill(byId("teach-strip"), lesson.examples.map(thumbnail));
  painter.render();
  renderForm();
}

function thumbnail(example, index) {
  const state = stateOf(example);
  const label = `${index + 1} · ${state}`;
  const pressed = String(example === lesson.selected);
  return h("button", { "aria-pressed": pressed, "data-key": example.id, title: example.photo.name, onclick: () => lesson.select(example) },
    h("img", { src: urlOf(example.photo), alt: "", draggable: "false" }),
    h("span", { class: `state ${state}` }, label));
}

function renderForm() {
  const known = catalogue.find(className());
  const [painted, absent, left] = ["painted", "absent", "to paint"].map((state) => lesson.those(state).length);
  nameField.required = isPainting();
  nameField.placeholder = isPainting() ? "What is it called?" : "Every class in the export";
  layerField.placeholder = known?.layer ?? "default";
  fill(byId("tally"),
    h("strong", {}, `${painted} painted`), `, ${absent} without it`,
    left > 0 && h("span", { class: "faint" }, ` · ${left} unpainted will be left out`));
  const warning = isPainting() && lossWarning(known);
  byId("replacing").hidden = !warning;
  fill(byId("replacing"), warning);
  byId("learn").textContent = known && isPainting() ? "Learn the next version" : "Learn";
  byId("learn").disabled = job.busy;
}

/** The server keeps no photos, so a version is only as good as the examples it is given. */
function lossWarning(known) {
  const painted = lesson.those("painted").length;
  return known && painted < known.card.images && [
    named(known.name), ` was learned from ${count(known.card.images, "photo")}. Its next version would be learned `,
    `only from the ${painted} painted here, so it may well be worse.`,
  ];
}

async function learn() {
  if (document.querySelector("dialog")) return; // Enter in the name field may have raised a question.
  const fields = { classes: className(), layer: layerField.value.trim() };
  if (!isPainting()) {
    if (!exported) throw new Problem("Choose a zip first.");
    return job.start(exported, { ...fields, replace: byId("replace").checked });
  }
  painter.finish();
  const [sample] = lesson.those("painted");
  if (!fields.classes) throw new Problem("Give the class a name first.");
  if (!sample) throw new Problem("Paint the class in at least one photo first.");
  const known = catalogue.find(fields.classes);
  const warning = lossWarning(known);
  const undo = h("p", { class: "faint" }, "You can roll back afterwards.");
  if (warning && !(await ask("Learn from fewer photos?", "Learn anyway", h("p", {}, warning), undo))) return;
  const dataset = await examplesToZip(fields.classes, lesson.examples);
  return job.start(dataset, { ...fields, replace: Boolean(known) }, sample.photo);
}

/** Examples for one class add up, under whichever name they were begun. */
async function rename() {
  const other = lesson.namesake(className());
  if (!other) return lesson.describe({ name: className() });
  const question = h("p", {}, "This browser has examples of ", named(other.name), " already. These photos would join them.");
  if (!lesson.examples.length || (await ask("Add to the kept examples?", "Add", question))) return lesson.join(other);
  showRecord();
  renderForm();
}

async function saveExamples() {
  painter.finish();
  const name = className() || "unnamed";
  download(await examplesToZip(name, lesson.examples), `${name} examples.zip`);
}

async function forget() {
  const body = h("p", {}, `${count(lesson.examples.length, "photo")} and all that is painted there will be deleted from this browser. Served classes stay.`);
  if (await ask("Delete these examples?", "Delete", body)) await lesson.forget();
}

function showRecord({ name, layer } = lesson.record) {
  nameField.value = name;
  layerField.value = layer;
}

function listNames() {
  const options = (names) => [...new Set(names)].map((value) => h("option", { value }));
  fill(byId("class-names"), options(catalogue.classes.map(({ name }) => name)));
  fill(byId("layer-names"), options(catalogue.classes.map(({ layer }) => layer)));
}

catalogue.addEventListener("change", listNames);
job.addEventListener("change", renderForm);
lesson.addEventListener("change", render);
lesson.addEventListener("open", () => {
  showRecord();
  useSource("paint");
});
nameField.addEventListener("input", renderForm);
nameField.addEventListener("change", () => isPainting() && rename());
layerField.addEventListener("change", () => isPainting() && lesson.describe({ layer: layerField.value.trim() }));
byId("teach-source").addEventListener("change", ({ target }) => useSource(target.value));
byId("teach-form").addEventListener("submit", (event) => {
  event.preventDefault();
  learn();
});
byId("lesson").addEventListener("change", ({ target }) => lesson.open(lesson.kept.find(({ id }) => id === Number(target.value))));
byId("new-lesson").addEventListener("click", () => lesson.open().then(() => nameField.focus()));
byId("save-examples").addEventListener("click", saveExamples);
byId("forget-examples").addEventListener("click", forget);
onPick("teach-files", take);
onPick("export-file", take);
lesson.resume();
