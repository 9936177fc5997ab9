// The strip of examples under the painter. A picture is fetched once it comes into view.

import * as api from "../api.js";
import { byId, fill, h } from "../dom.js";
import { examples } from "./examples.js";

const SIDE = 168;
const STATES = { mask: "labelled", positive: "yes", negative: "absent", unlabelled: "to label" };

const pictures = new Map();
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) load(target);
});

export function renderStrip() {
  fill(byId("teach-strip"), examples.list.map(({ photo, name, kind }, index) =>
    h("button", { "aria-pressed": String(photo === examples.selected), "data-key": photo, title: name, onclick: () => examples.select(photo) },
      picture(photo),
      h("span", { class: `state ${kind}` }, `${index + 1} · ${STATES[kind]}`))));
}

function picture(photo) {
  if (!pictures.has(photo)) watcher.observe(pictures.set(photo, h("img", { alt: "", draggable: "false", "data-photo": photo })).get(photo));
  return pictures.get(photo);
}

async function load(image) {
  const { photo } = image.dataset;
  watcher.unobserve(image);
  await api.exampleImage(examples.name, photo, SIDE).then((blob) => (image.src = URL.createObjectURL(blob)), () => pictures.delete(photo));
}
