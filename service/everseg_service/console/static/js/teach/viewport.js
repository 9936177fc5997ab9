// What the painter shows of a photo: the zoom, its own pixels where it is enlarged, and the labels in view.

import { byId, place } from "../dom.js";
import { channels } from "../format.js";
import { drawMasks, shadesApart } from "../masks/drawing.js";
import * as api from "../server/api.js";

/** The longest side of the overview picture. Zooming past it fetches the part in view. */
export const WHOLE_SIDE = 1600;
const DETAIL_SIDE = 4096;
const DETAIL_MILLISECONDS = 150;
// The maximum zoom, in screen pixels per photo pixel. A photo can always be enlarged by at least this factor.
const MOST = 8;
const VOID = { ink: [12, 13, 16], edge: [255, 255, 255], tint: 0.6 };
const REJECTED = { ink: [255, 45, 45], tint: 0.6 };
const TINT = 0.4;

export const frame = byId("painter");
export const stage = frame.parentElement;
const [canvas, detail] = [byId("paint-mask"), byId("paint-detail")];
const shades = new WeakMap();

/** The photo: `{name, photo, size}`. */
let shown = null;
let [labels, firstShade] = [null, 0];
let zoom = 1;
let [redrawing, fetching] = [0, 0];

/** The screen's pixels for one of the photo's. */
export const scale = () => frame.getBoundingClientRect().width / shown.size.width || 1;
export const zoomFactor = () => zoom;

export function showPhoto(photo, url) {
  shown = photo;
  const { width, height } = photo.size;
  frame.style.setProperty("--ratio", width / height);
  frame.style.setProperty("--zoom", (zoom = 1));
  byId("paint-photo").src = url;
  byId("paint-guide").setAttribute("viewBox", `0 0 ${width} ${height}`);
  detail.hidden = true;
  labels = null;
  viewChanged();
}

export function clearPhoto() {
  shown = labels = null;
  clearTimeout(fetching);
  fetching = 0;
  byId("paint-photo").removeAttribute("src");
  detail.width = canvas.width = 0;
}

/** Objects get the colours from `shade` on. */
export function showLabels(next, shade) {
  if (next === labels && shade === firstShade) return;
  [labels, firstShade] = [next, shade];
  drawLabels();
}

/** The photo's point `fixed` stays where it is on the screen. */
export function zoomBy(factor, fixed) {
  const onScreen = () => {
    const { left, top } = frame.getBoundingClientRect();
    return [left + fixed.x * scale(), top + fixed.y * scale()];
  };
  const before = onScreen();
  zoom = Math.max(1, Math.min(zoom * factor, MOST * Math.max(1, zoom / scale())));
  frame.style.setProperty("--zoom", zoom);
  stage.scrollBy(...onScreen().map((now, axis) => now - before[axis]));
  viewChanged();
}

export function pointAt(clientX, clientY) {
  const { left, top } = frame.getBoundingClientRect();
  return { x: (clientX - left) / scale(), y: (clientY - top) / scale() };
}

/** The whole pixels of the photo that the stage shows. */
export function inView() {
  const box = stage.getBoundingClientRect();
  const [from, to, { width, height }] = [pointAt(box.left, box.top), pointAt(box.right, box.bottom), shown.size];
  return { left: Math.max(Math.floor(from.x), 0), top: Math.max(Math.floor(from.y), 0), right: Math.min(Math.ceil(to.x), width), bottom: Math.min(Math.ceil(to.y), height) };
}

function drawLabels() {
  if (!labels || !stage.clientWidth) return;
  const [view, { size }, { objects, separate }] = [inView(), shown, labels];
  if (!shades.has(objects)) shades.set(objects, shadesApart(objects, size));
  const layers = objects.map((mask, index) => ({ mask, ink: channels(firstShade + (separate ? shades.get(objects)[index] : 0)), tint: TINT }));
  canvas.width = Math.max(1, Math.round((view.right - view.left) * scale()));
  canvas.height = Math.max(1, Math.round((view.bottom - view.top) * scale()));
  place(canvas, view, size);
  // An outline of two pixels would leave nothing to see of small things.
  drawMasks(canvas, [{ ...VOID, mask: labels.void }, ...layers, { ...REJECTED, mask: labels.rejected }], size, view, objects.length > 50 && zoom === 1 ? 1 : 2);
}

function viewChanged() {
  if (!shown || !stage.clientWidth) return;
  byId("zoom-level").textContent = `${Math.round(100 * scale())}%`;
  frame.classList.toggle("pixels", zoom > 1 && scale() >= 4);
  cancelAnimationFrame(redrawing);
  redrawing = requestAnimationFrame(drawLabels);
  clearTimeout(fetching);
  fetching = setTimeout(fetchDetail, DETAIL_MILLISECONDS);
}

async function fetchDetail() {
  const [{ name, photo, size }, view, mine] = [shown, inView(), fetching];
  const [longest, sharpness] = [Math.max(size.width, size.height), scale() * devicePixelRatio];
  if (longest <= WHOLE_SIDE || longest * sharpness <= WHOLE_SIDE || !stage.clientWidth) return;
  const box = [view.left, view.top, view.right - view.left, view.bottom - view.top];
  const side = Math.max(16, Math.min(Math.ceil(Math.max(box[2], box[3]) * sharpness), DETAIL_SIDE));
  const blob = await api.examplePicture(name, photo, side, { box }).catch(() => null);
  if (!blob) return void (mine === fetching && (fetching = setTimeout(fetchDetail, 3000)));
  const bitmap = await createImageBitmap(blob);
  if (mine !== fetching) return;
  Object.assign(detail, { width: bitmap.width, height: bitmap.height, hidden: false }).getContext("2d").drawImage(bitmap, 0, 0);
  place(detail, view, size);
}

stage.addEventListener("scroll", viewChanged);
new ResizeObserver(viewChanged).observe(stage);
