// Which example is in the painter, and the controls around it.

import { askForChannels, factsOf } from "../channels.js";
import { ask } from "../dialog.js";
import { byId, h, redraw, say, showOnly } from "../dom.js";
import { count, nameKey, named } from "../format.js";
import { findsOwnObjects } from "../heads.js";
import { minus } from "../masks/algebra.js";
import { EMPTY } from "../masks/rle.js";
import { notify } from "../notices.js";
import { isPassing, plainWords } from "../problem.js";
import * as api from "../server/api.js";
import { signIn } from "../server/credentials.js";
import { canTravel, edit, relabel } from "../state/editing.js";
import { editsOf, isNewer, loadPhoto, photoKey, refreshListing, selectedExample, shownLabels } from "../state/examples.js";
import { discard } from "../state/outbox.js";
import { takeBack } from "../state/sending.js";
import { findClass, newest, onSignOut, releaseInfo, store, update, withEntry } from "../state/store.js";
import { tellWhatStays } from "./deletion.js";
import { setGoodParts, takesGoodParts } from "./good-parts.js";
import { allSaved } from "./learning.js";
import * as painter from "./painter.js";
import { WHOLE_SIDE, clearPhoto, frame, showLabels, showPhoto } from "./viewport.js";

const WHY_ASIDE = {
  removed: "You or another admin removed this photo.",
  refused: "These labels were set aside, because the class came out worse with them.",
  replaced: "These labels were set aside, by a rollback or because the class was replaced.",
};

/** The open photo: `{name, photo, reading, key}`. Loading adds `url` and `size`, or else `error` and `failedAt`, a poll count. */
let open = null;
let isFollowing = false;

export function renderEasel() {
  const example = selectedExample();
  const target = example && { name: store.className, photo: example.photo, reading: JSON.stringify(example.reading) };
  const mayPassNow = open?.error && isPassing(open.error) && open.failedAt < store.polls;
  const wasDropped = open?.size && !store.photos.has(open.key);
  if (open?.key !== (target && photoKey(target)) || open?.reading !== target?.reading || mayPassNow || wasDropped) start(target, mayPassNow && open.error);
  const labels = open?.size && shownLabels(open.key);
  if (labels) follow(example);
  drawControls(labels, example);
}

/** Load a photo. During a retry, the last `error` stays visible. */
async function start(target, error) {
  painter.use(null);
  URL.revokeObjectURL(open?.url);
  const mine = (open = target && { ...target, key: photoKey(target), error });
  if (!mine) return clearPhoto();
  try {
    const [blob] = await Promise.all([api.examplePicture(mine.name, mine.photo, WHOLE_SIDE), store.photos.has(mine.key) || loadPhoto(mine, true)]);
    if (open !== mine) return;
    Object.assign(mine, { url: URL.createObjectURL(blob), size: store.photos.get(mine.key).size, error: null });
    byId("paint-stage").hidden = false;
    showPhoto(mine, mine.url);
    painter.use(mine);
  } catch (failure) {
    Object.assign(mine, { error: failure, failedAt: store.polls });
  }
  renderEasel();
}

/** Load what another tab or admin has saved. The outbox does this itself for a photo with unsaved edits. */
function follow(example) {
  if (isFollowing || editsOf(open.key).length || !isNewer(example, store.photos.get(open.key).example)) return;
  isFollowing = true;
  loadPhoto(open, true).catch(() => {}).finally(() => (isFollowing = false));
}

function drawControls(labels, example) {
  const entry = findClass(store.className);
  showOnly({ "paint-stage": !open?.error, "paint-fault": open?.error });
  redraw(byId("paint-fault"), [open?.error?.message], () => open?.error && [
    h("h2", {}, "This photo cannot be opened"),
    open.error.code === "unauthorized"
      ? h("button", { class: "primary", onclick: signIn }, "Give the admin token")
      : h("p", { role: "alert" }, plainWords(open.error), isPassing(open.error) && " The photo opens as soon as it can."),
  ]);
  byId("paint-controls").disabled = byId("paint-actions").disabled = !labels;
  frame.classList.toggle("empty", !labels);
  frame.ariaBusy = String(!labels || isLooking());
  say(byId("paint-name"), example?.name ?? "");
  const { info } = (labels && store.photos.get(open.key)) || {};
  say(byId("paint-facts"), factsOf({ info }));
  say(byId("save-state"), labels ? saveState() : "");
  byId("save-state").classList.toggle("bad", classEdits().some(isStuck));
  redraw(byId("paint-notes"), [labels, example?.state], () => labels && notes(labels, example));
  if (!labels) return;
  showLabels(labels, entry?.id ?? 1 + Math.max(0, ...store.classes.map(({ id }) => id)));
  painter.showWaiting(editsOf(open.key));
  painter.allowPrompts(releaseInfo(store.live)?.refiner !== null);
  const ofGoodParts = takesGoodParts(store.className);
  const isGoodPart = ofGoodParts && labels.kind === "negative" && !labels.void.length;
  painter.lock(isGoodPart);
  showOnly({
    tool: !isGoodPart,
    "paint-options": !isGoodPart,
    "paint-keys": !isGoodPart,
    "paint-channels": info.channels.length > 1 && !labels.removed,
    "separate-field": labels.kind === "mask",
    "whole-photo": labels.void.length,
    "take-objects": entry?.card.head_kind,
    "remove-example": !labels.removed,
  });
  say(byId("object-count"), labels.kind === "mask" && labels.separate ? count(labels.objects.length, "object") : "");
  byId("undo").disabled = !canTravel(open, "past") && !painter.hasOutline();
  byId("redo").disabled = !canTravel(open, "future");
  byId("absent").checked = labels.kind === "negative";
  const part = labels.void.length ? "this photo’s labelled area" : "this photo";
  say(byId("absent-text"), ofGoodParts ? `A good part, with no fault in ${part}` : `The class is not in ${part}`);
  byId("separate").checked = labels.separate;
}

const classEdits = () => store.edits.filter(({ name }) => nameKey(name) === nameKey(store.className));
const isStuck = (one) => store.troubles.has(photoKey(one));
const isLooking = () => editsOf(open.key).some((one) => one.waits && !isStuck(one));

/** "Saved" is said only once the server has confirmed all the work on this class. */
function saveState() {
  if (isLooking()) return "Looking…";
  if (classEdits().length) return classEdits().some(isStuck) ? "Not saved yet" : "Saving…";
  return painter.hasOutline() ? "Outline not closed" : "Saved";
}

function notes(labels, example) {
  const action = (text, onclick, style = "") => h("button", { class: `quiet ${style}`, onclick }, text);
  const outside = labels.void.length ? labels.objects.filter((mask) => !minus(mask, labels.void).length) : [];
  return [
    labels.removed && h("p", { class: "note row" },
      h("span", {}, WHY_ASIDE[example.state] ?? WHY_ASIDE.removed, " Editing the photo also restores it."),
      action("Restore", () => edit(open, { type: "set", fields: {} }), "end"),
      action("Delete photo", deletePhoto, "bad")),
    outside.length > 0 && h("p", { class: "note row" },
      h("span", {}, `${count(outside.length, "object")} outside the labelled area would still be learned.`),
      action("Drop them", () => edit(open, { type: "drop", masks: outside }), "end")),
  ];
}

async function remove() {
  const target = open;
  painter.finish();
  const receipt = edit(target, { type: "set", fields: { removed: true } });
  if (!(await receipt.saved)) return;
  const [example, until] = [() => store.photos.get(target.key)?.example, Date.now() + 12_000];
  const holds = () => example()?.state === "removed" && Date.now() < until;
  notify(["Removed ", named(example().name), ". It is among the photos that are set aside."], { label: "Undo", run: () => takeBack(receipt) }, holds);
}

async function deletePhoto() {
  const [{ name, key }, { example }] = [open, store.photos.get(open.key)];
  const body = h("p", {}, named(example.name), " and all the labels that it has had will be deleted from the server. This cannot be undone.");
  if (!(await ask("Delete this photo?", "Delete", body))) return;
  await api.forgetPhoto(name, example).then(tellWhatStays).then(() => discard(editsOf(key))).finally(() => refreshListing(name));
  update({ photos: withEntry(store.photos, key, undefined) });
}

function takeObjects() {
  const [entry, { release, refiner }] = [findClass(open.name), newest()];
  edit(open, { type: "take", query: { classes: entry.name, release }, separate: Boolean(refiner) || findsOwnObjects(entry) });
}

function chooseChannels() {
  const [{ name, photo }, { example, info }] = [open, store.photos.get(open.key)];
  const pictureOf = (side, channels) => api.examplePicture(name, photo, side, { channels });
  return askForChannels(example.name, info, pictureOf, "This applies to all the class's photos with the same channels, and to later ones. Their labels are kept.", async (channels) => {
    await allSaved(name);
    await api.setChannels(name, (await refreshListing(name)).version, photo, channels);
    await refreshListing(name);
  });
}

const NO_MASKS = { objects: [], rejected: EMPTY };
const onClick = (id, handle) => byId(id).addEventListener("click", (event) => {
  painter.dropOutline();
  setGoodParts(store.className, takesGoodParts(store.className)); // The user's own edit must not switch the mode.
  return handle(event.target);
});
onClick("clear", () => relabel(open, { ...NO_MASKS, kind: "unlabelled" }));
onClick("absent", ({ checked }) => relabel(open, { ...NO_MASKS, kind: checked ? "negative" : "unlabelled", ...(checked && { correction: true }) }));
onClick("separate", ({ checked }) => edit(open, { type: "set", fields: { separate: checked } }));
// Clear "not in this photo" along with the area, since the tick applied only to that area.
onClick("whole-photo", () => edit(open, { type: "set", fields: { void: EMPTY, ...(byId("absent").checked && { kind: "unlabelled" }) } }));
onClick("take-objects", takeObjects);
onClick("paint-channels", chooseChannels);
onClick("remove-example", remove);
onSignOut(renderEasel);
frame.addEventListener("outline", () => queueMicrotask(renderEasel));
