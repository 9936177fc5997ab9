// The strips of examples under the painter: those in use, and those set aside. A picture is fetched once it comes into view.

import { ask } from "../dialog.js";
import { byId, h, redraw } from "../dom.js";
import { count } from "../format.js";
import * as api from "../server/api.js";
import { listingOf, photoKey, photosOf, refreshListing, select } from "../state/examples.js";
import { isSetAside } from "../state/labels.js";
import { onSignOut, store } from "../state/store.js";
import { tellWhatStays } from "./deletion.js";
import { takesGoodParts } from "./good-parts.js";

const SIDE = 168;
const KINDS = { mask: "labelled", positive: "yes", negative: "absent", unlabelled: "to label" };
const KINDS_OF_PARTS = { ...KINDS, mask: "faulty", positive: "faulty", negative: "good" };

/** The thumbnails, by digest and reading. */
const pictures = new Map();
/** The pictures that could not be fetched, until the next poll. */
const missing = new Set();
let polls = 0;
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) load(target);
});

export function renderStrips() {
  const { className: name, selected, troubles } = store;
  const [listing, kinds] = [listingOf(name), takesGoodParts(name) ? KINDS_OF_PARTS : KINDS];
  const { false: inUse = [], true: aside = [] } = Object.groupBy(photosOf(listing), isSetAside);
  const thumbnail = ({ photo, name: file, kind, state, reading }, index) => {
    const isStuck = troubles.has(photoKey({ name, photo }));
    const [style, text] = isStuck ? ["unsaved", "not saved"] : isSetAside({ state }) ? ["", state] : [kinds[kind].replace(" ", "-"), `${index + 1} · ${kinds[kind]}`];
    return h("button", { "aria-pressed": String(photo === selected), "data-key": photo, title: file, onclick: () => select(photo) },
      picture(photo, reading), h("span", { class: `state ${style}` }, text));
  };
  redraw(byId("teach-strip"), [listing, selected, troubles, kinds], () => inUse.map(thumbnail));
  redraw(byId("aside-strip"), [listing, selected, troubles], () => aside.map(thumbnail));
  redraw(byId("aside-batches"), [listing], () => Object.entries(listing.set_aside).map(([batch, photos]) => batchRow(listing, batch, photos)));
  byId("set-aside").hidden = !aside.length;
  if (polls === store.polls) return;
  polls = store.polls;
  for (const image of missing) watcher.observe(image);
  missing.clear();
}

function batchRow({ name, version }, batch, photos) {
  const restore = () => api.restore(name, version, batch).finally(() => refreshListing(name));
  return h("p", { class: "row faint" }, `Batch ${batch}: ${count(photos, "photo")}`,
    h("button", { class: "quiet", onclick: restore }, "Restore all"),
    h("button", { class: "quiet bad", onclick: () => forget(batch) }, "Delete the batch"));
}

/** Delete one batch or, without `batch`, every example. */
export async function forget(batch) {
  const { name, version, examples } = listingOf(store.className);
  const photos = new Set(examples.filter((one) => !batch || one.batch === Number(batch)).map(({ photo }) => photo)).size;
  const body = h("p", {}, `${count(photos, "photo")} and their labels will be deleted from the registry, which cannot be undone. Served classes stay.`);
  if (await ask("Delete these examples?", "Delete", body)) await api.forget(name, version, batch).then(tellWhatStays).finally(() => refreshListing(name));
}

function picture(photo, reading) {
  const key = JSON.stringify([photo, reading]);
  if (!pictures.has(key)) watcher.observe(pictures.set(key, h("img", { alt: "", draggable: "false", "data-photo": photo })).get(key));
  return pictures.get(key);
}

onSignOut(() => {
  for (const { src } of pictures.values()) URL.revokeObjectURL(src);
  pictures.clear();
  renderStrips();
});

async function load(image) {
  watcher.unobserve(image);
  await api.examplePicture(store.className, image.dataset.photo, SIDE).then((blob) => (image.src = URL.createObjectURL(blob)), () => missing.add(image));
}
