// The Teach page: the examples, the class's name and layer, and the button that learns.

import { askUntilDone } from "../dialog.js";
import { byId, download, h, redraw, say, showOnly } from "../dom.js";
import { count, nameKey, named } from "../format.js";
import { onPick } from "../intake.js";
import { complainOf, settle } from "../notices.js";
import { Problem, isPassing } from "../problem.js";
import * as api from "../server/api.js";
import { keep } from "../state/editing.js";
import { hasAccepted, listingOf, openClass, photosOf, refreshListing, select } from "../state/examples.js";
import { dismissJob, isBusy } from "../state/jobs.js";
import { findClass, store } from "../state/store.js";
import { renderEasel } from "./easel.js";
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
const isPainting = () => sourceInput("paint").checked;
/** No class's name holds a control character. */
const layerOwner = () => (isPainting() ? store.className : "\0zip");
const liveClass = () => isPainting() && findClass(listingOf(store.className).name || store.className);

/** A zip is an export, a video gives frames, and anything else is a photo to label. */
export async function take(files) {
  const isZip = files.some((file) => /\.zip$/i.test(file.name));
  if (isZip && files.length > 1) throw new Problem("Give one zip at a time, with everything in it.", "incomplete");
  sourceInput(isZip ? "export" : "paint").checked = true;
  render();
  if (isZip) return upload.choose(files[0]);
  const name = nameField.value.trim() || (await askForName());
  if (!name) return;
  settle((code) => code === "file");
  const { true: videos = [], false: photos = [] } = Object.groupBy(files, isVideo);
  const opening = openClass(name).catch(unlessPassing);
  add(name, photos);
  for (const video of videos) add(name, await pickFrames(video).catch((error) => (complainOf(video, error), [])));
  await opening;
}

/** Photos can be chosen while the server is away. They wait in the outbox. */
const unlessPassing = (error) => isPassing(error) || Promise.reject(error);

/** The first photo opens as soon as the server has it, unless the user has opened another since. */
async function add(name, files) {
  const [receipts, { selected }] = [files.map((file) => keep(name, file)), store];
  for (const receipt of receipts) {
    await receipt.left;
    if (!receipt.isKept) continue;
    const before = selected ?? store.selected;
    const listing = await refreshListing(name, true).catch(() => null);
    if (listing === listingOf(store.className) && before === store.selected) select(receipt.edit.photo);
    return;
  }
}

async function askForName() {
  const input = h("input", { required: true, maxlength: 200, dir: "auto", list: "class-names" });
  const check = () => refreshListing(input.value).catch(unlessPassing);
  return (await askUntilDone("What do these photos show?", "Continue", h("label", {}, "Name", input), check)) && input.value.trim();
}

export function render() {
  if (formFor !== store.className) followClass();
  const { className, sets, hasToken } = store;
  const [painting, listing] = [isPainting(), listingOf(className)];
  const hasExamples = photosOf(listing).length > 0;
  showOnly({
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
  renderForm(listing);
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

/** Typing the class's own layer again must still outdate a preview that would move it. */
const isPreviewedElsewhere = ({ layer }) => store.job?.preview && !store.job.release && (store.job.options.layer ?? layer) !== layer;

function renderForm(listing) {
  const [known, { images, negatives, unlabelled }] = [liveClass(), listing];
  // Once it is the class's own, it is no longer a wish that could undo someone's later move.
  if (known && typedLayer(layerOwner()) === known.layer && !isPreviewedElsewhere(known)) typeLayer(layerOwner(), undefined);
  if (document.activeElement !== layerField) layerField.value = typedLayer(layerOwner()) ?? (known ? known.layer : "");
  layerField.placeholder = known ? known.layer : "default";
  redraw(byId("tally"), [listing], () => [
    h("strong", {}, `${images} with it`), `, ${negatives} without`,
    unlabelled > 0 && h("span", { class: "faint" }, ` · ${unlabelled} unlabelled will be left out`),
  ]);
  redraw(byId("cautions"), [known, listing], () => known && listing.name && !hasAccepted(listing) && h("p", { class: "note" },
    named(known.name), ` was learned from ${count(known.card.images, "photo")} that the server does not have. `,
    `Its next version would be learned only from the ${images} here, so it may well be worse.`));
  say(byId("learn"), known ? "Preview the next version" : "Learn");
  byId("learn").disabled = isBusy();
}

async function saveExamples() {
  await allSaved(store.className);
  download(await api.exportExamples(store.className), `${store.className} examples.zip`);
}

nameField.addEventListener("change", () => openClass(nameField.value.trim()));
// Enter there ends the typing. It must not also learn the class that it has just opened.
nameField.addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), nameField.blur()));
layerField.addEventListener("input", () => {
  typeLayer(layerOwner(), layerField.value.trim());
  renderJob();
});
byId("teach-source").addEventListener("change", render);
byId("teach-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!isPainting()) upload.learnZip(layerField.value.trim());
  else if (liveClass()) preview();
  else learn();
});
byId("set").addEventListener("change", ({ target }) => openClass(target.value));
byId("new-class").addEventListener("click", () => openClass("").then(() => nameField.focus()));
byId("save-examples").addEventListener("click", saveExamples);
byId("rename-class").addEventListener("click", rename);
byId("forget-examples").addEventListener("click", () => forget());
onPick("teach-files", take);
onPick("export-file", take);

nameField.value = store.className;
legacy.offer();
