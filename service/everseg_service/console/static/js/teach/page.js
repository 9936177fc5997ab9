// The Teach page: the examples, the class's name and layer, and the button that learns.

import { addGoodPart } from "../answers.js";
import { byId, download, h, redraw, say, showOnly } from "../dom.js";
import { count, nameKey, named } from "../format.js";
import { goodAndFaulty, photosIn } from "../heads.js";
import { onPick } from "../intake.js";
import { askForName, unlessPassing } from "../naming.js";
import { complainOf, settle } from "../notices.js";
import { Problem } from "../problem.js";
import * as api from "../server/api.js";
import { keep } from "../state/editing.js";
import { hasAccepted, listingOf, openClass, photosOf, refreshListing, select } from "../state/examples.js";
import { dismissJob, isBusy } from "../state/jobs.js";
import { findClass, store } from "../state/store.js";
import { renderEasel } from "./easel.js";
import { liveClassOf, setGoodParts, takesGoodParts } from "./good-parts.js";
import { renderJob } from "./job.js";
import { typeLayer, typedLayer } from "./layers.js";
import { allSaved, learn, preview } from "./learning.js";
import * as legacy from "./legacy.js";
import { renderUploads } from "./progress.js";
import { rename } from "./renaming.js";
import { forget, renderStrips } from "./strip.js";
import * as upload from "./upload.js";
import { isVideo, pickFrames } from "./video.js";

const [nameField, layerField] = [byId("class-name"), byId("class-layer")];
/** The class that the form was last filled in for. */
let formFor = store.className;

const sourceInput = (value) => byId("teach-source").querySelector(`[value="${value}"]`);
/** Whether the source is the kept examples (labelled photos or good parts), and not a zip. */
const isPainting = () => !sourceInput("export").checked;
/** The key of the typed layer. The zip's key has a control character, which no class name can have. */
const layerOwner = () => (isPainting() ? store.className : "\0zip");
const liveClass = () => isPainting() && liveClassOf(store.className);

/** A zip is an export, a video gives frames, and anything else is a photo to label, or a good part. */
export async function take(files) {
  const isZip = files.some((file) => /\.zip$/i.test(file.name));
  if (isZip && files.length > 1) throw new Problem("Give one zip at a time, with everything in it.", "incomplete");
  sourceInput(isZip ? "export" : "paint").checked = true;
  render();
  if (isZip) return upload.choose(files[0]);
  const isGood = takesGoodParts(store.className);
  const check = (given) => {
    if (liveClassOf(given) && takesGoodParts(given) !== isGood) throw new Problem(`“${given}” is learned from ${isGood ? "labelled photos" : "good parts"}. Give another name.`);
  };
  const name = nameField.value.trim() || (await askForName(isGood ? "What do you call a fault in these parts?" : "What do these photos show?", check));
  if (!name) return;
  check(name);
  settle((code) => code === "file");
  if (store.job?.state === "failed") dismissJob();
  const { true: videos = [], false: photos = [] } = Object.groupBy(files, isVideo);
  setGoodParts(name, isGood);
  const opening = openClass(name).catch(unlessPassing);
  add(name, photos);
  for (const video of videos) add(name, await pickFrames(video).catch((error) => (complainOf(video, error), [])));
  await opening;
}

/** A new class keeps the selected mode: labelled photos or good parts. */
function openNamed(name) {
  const isKept = store.sets.some((set) => nameKey(set.name) === nameKey(name));
  if (!isKept) setGoodParts(name, takesGoodParts(store.className) || null);
  return openClass(name);
}

/** A live class cannot change mode, so choosing the other mode starts a new class. */
function chooseSource({ target: { value } }) {
  if (value !== "export") {
    const isOtherKind = liveClassOf(store.className) && takesGoodParts(store.className) !== (value === "good");
    if (isOtherKind) openClass("");
    setGoodParts(store.className, value === "good");
  }
  render();
}

/** The first photo opens as soon as the server has it, unless the user has opened another since. */
async function add(name, files) {
  const [receipts, { selected }] = [files.map((file) => (takesGoodParts(name) ? addGoodPart : keep)(name, file)), store];
  for (const receipt of receipts) {
    await receipt.left;
    if (!receipt.isKept) continue;
    const before = selected ?? store.selected;
    const listing = await refreshListing(name, true).catch(() => null);
    if (listing === listingOf(store.className) && before === store.selected) select(receipt.edit.photo);
    return;
  }
}

export function render() {
  if (formFor !== store.className) followClass();
  const { className, sets, hasToken } = store;
  const [painting, listing] = [isPainting(), listingOf(className)];
  const [hasExamples, isGood] = [photosOf(listing).length > 0, painting && takesGoodParts(className)];
  if (painting) sourceInput(isGood ? "good" : "paint").checked = true;
  nameField.placeholder = isGood ? "Such as “defect”" : "What is it called?";
  showOnly({
    "paint-intro": !isGood,
    "good-intro": isGood,
    "paint-source": painting,
    "paint-empty": !hasExamples,
    "paint-work": hasExamples,
    "paint-fields": painting,
    "teach-sign-in": painting && !hasToken && !hasExamples,
    sets: painting && sets.length > 0,
    "set-actions": painting && hasExamples,
    tally: painting && hasExamples,
    "export-source": !painting,
    "export-fields": !painting,
  });
  redraw(byId("set"), [sets, className], () => [
    h("option", { value: "" }, "Choose…"),
    sets.map(({ name }) => h("option", { value: name, selected: nameKey(name) === nameKey(className) }, name)),
  ]);
  renderUploads();
  renderStrips();
  renderEasel();
  upload.renderUpload();
  renderForm(listing, isGood);
  renderJob();
}

/** Another class has been opened, here or from another page, or this one has been renamed. */
function followClass() {
  const isRenamed = listingOf(formFor).name === store.className;
  // A layer that was typed before any name belongs to the class that is then named.
  if ((isRenamed || !formFor) && typedLayer(formFor)) {
    const layer = typedLayer(formFor);
    typeLayer(formFor, undefined);
    if (isRenamed || !findClass(store.className)) typeLayer(store.className, layer);
  }
  if (!isRenamed) {
    sourceInput("paint").checked = true;
    dismissJob();
  }
  nameField.value = formFor = store.className;
}

/** Whether the preview would move the class to another layer. Retyping the current layer must outdate such a preview. */
const isPreviewedElsewhere = ({ layer }) => store.job?.preview && !store.job.release && (store.job.options.layer ?? layer) !== layer;

function renderForm(listing, isGood) {
  const [known, { images, negatives, unlabelled }] = [liveClass(), listing];
  // Forget a typed layer once the class is in it. Otherwise it could undo another admin's later move.
  if (known && typedLayer(layerOwner()) === known.layer && !isPreviewedElsewhere(known)) typeLayer(layerOwner(), undefined);
  if (document.activeElement !== layerField) layerField.value = typedLayer(layerOwner()) ?? (known ? known.layer : "");
  layerField.placeholder = known ? known.layer : isGood ? "One of its own" : "default";
  redraw(byId("tally"), [listing, isGood], () => [
    isGood ? h("strong", {}, goodAndFaulty(listing)) : [h("strong", {}, `${images} with it`), `, ${negatives} without`],
    unlabelled > 0 && h("span", { class: "faint" }, ` · ${unlabelled} unlabelled will be left out`),
  ]);
  redraw(byId("cautions"), [known, listing], () => known && listing.name && !hasAccepted(listing) && h("p", { class: "note" },
    named(known.name), ` was learned from ${count(photosIn(known.card), "photo")} that the server does not have. `,
    `Its next version would be learned only from the ${images + (isGood ? negatives : 0)} here, so it may well be worse.`));
  say(byId("learn"), known ? "Preview the next version" : "Learn");
  byId("learn").disabled = isBusy();
}

async function saveExamples() {
  await allSaved(store.className);
  download(await api.exportExamples(store.className), `${store.className} examples.zip`);
}

nameField.addEventListener("change", () => openNamed(nameField.value.trim()));
// Enter only confirms the name. It must not submit the form, which would start learning.
nameField.addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), nameField.blur()));
layerField.addEventListener("input", () => {
  typeLayer(layerOwner(), layerField.value.trim());
  renderJob();
});
byId("teach-source").addEventListener("change", chooseSource);
byId("teach-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!isPainting()) upload.learnZip(layerField.value.trim());
  else if (liveClass()) preview();
  else learn();
});
byId("set").addEventListener("change", ({ target }) => openClass(target.value));
byId("new-class").addEventListener("click", () => openNamed("").then(() => nameField.focus()));
byId("save-examples").addEventListener("click", saveExamples);
byId("rename-class").addEventListener("click", rename);
byId("forget-examples").addEventListener("click", () => forget());
onPick("teach-files", take);
onPick("export-file", take);

nameField.value = store.className;
legacy.offer();
