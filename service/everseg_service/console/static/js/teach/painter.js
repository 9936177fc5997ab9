// Painting the selected example with a mouse, a finger or the keyboard.

import { catalogue } from "../catalogue.js";
import { byId } from "../dom.js";
import { colour } from "../format.js";
import { urlOf } from "../photos.js";
import { lesson } from "./lesson.js";
import { Mask } from "./mask.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TOOL_KEYS = { b: "brush", e: "eraser", p: "polygon" };
// In screen pixels: how near its first corner a click closes a polygon.
const SNAP = 12;

const frame = byId("painter");
// A mouse also paints from the margin, so that an outline can reach the photo's edge.
const stage = frame.parentElement;
const mask = new Mask(byId("paint-mask"));
let example = null;
// Points are in the photo's pixels.
let cursor = null;
let corners = [];
let penIsDown = false;

const tool = () => byId("tool").querySelector(":checked").value;
const longestSide = () => Math.max(example.photo.width, example.photo.height);
const diameter = () => (byId("brush-size").value / 100) * longestSide();
const snap = () => (SNAP * example.photo.width) / (frame.clientWidth || Infinity);

export function render() {
  if (example !== lesson.selected) open(lesson.selected);
  if (!example) return;
  frame.classList.toggle("absent", example.absent);
  byId("absent").checked = example.absent;
  drawGuides();
}

/** End a stroke or close a polygon that is under way. */
export function finish() {
  const drawn = penIsDown || corners.length >= 3;
  if (corners.length >= 3) mask.fill(corners);
  [penIsDown, corners] = [false, []];
  if (!drawn) return;
  mask.commit();
  lesson.update(example, { runs: mask.runs, absent: example.absent && mask.runs.length < 2 });
}

function open(next) {
  if (!lesson.examples.includes(example)) [penIsDown, corners] = [false, []];
  finish();
  example = next;
  if (!example) return;
  const { photo } = example;
  cursor = { x: photo.width / 2, y: photo.height / 2 };
  frame.style.setProperty("--ratio", photo.width / photo.height);
  byId("paint-photo").src = urlOf(photo);
  byId("paint-guide").setAttribute("viewBox", `0 0 ${photo.width} ${photo.height}`);
  const nextId = 1 + Math.max(0, ...catalogue.classes.map(({ id }) => id));
  mask.open(example, colour(catalogue.find(lesson.record.name)?.id ?? nextId));
}

function drawGuides() {
  const circle = (id, { x, y }, r) => Object.entries({ cx: x, cy: y, r }).forEach((pair) => byId(id).setAttribute(...pair));
  circle("paint-cursor", cursor, tool() === "polygon" ? snap() / 3 : diameter() / 2);
  circle("paint-start", corners[0] ?? cursor, corners.length ? snap() / 2 : 0);
  byId("paint-outline").setAttribute("points", [...corners, cursor].map(({ x, y }) => `${x},${y}`).join(" "));
  byId("undo").disabled = !mask.canUndo && !corners.length;
  byId("redo").disabled = !mask.canRedo;
}

function moveTo(point) {
  if (penIsDown) mask.stroke(cursor, point, diameter(), tool() === "eraser");
  cursor = point;
}

function press() {
  const isAt = (corner) => Math.hypot(corner.x - cursor.x, corner.y - cursor.y) < snap();
  if (tool() !== "polygon") {
    penIsDown = true;
    moveTo(cursor);
  } else if (corners.length >= 3 && isAt(corners[0])) finish();
  else corners.push(cursor);
}

function travel(step) {
  if (corners.length && step < 0) return corners.pop();
  finish();
  mask.travel(step);
  lesson.update(example, { runs: mask.runs });
}

function clear() {
  corners = [];
  mask.clear();
  mask.commit();
  lesson.update(example, { runs: mask.runs });
}

function pointOf({ clientX, clientY }) {
  const box = frame.getBoundingClientRect();
  const scale = example.photo.width / box.width;
  return { x: (clientX - box.left) * scale, y: (clientY - box.top) * scale };
}

function onKey(event) {
  const { key, shiftKey } = event;
  if (event.ctrlKey || event.metaKey) {
    if (key.toLowerCase() !== "z") return;
    travel(shiftKey ? 1 : -1);
  } else if (key in TOOL_KEYS) {
    finish();
    byId("tool").querySelector(`[value="${TOOL_KEYS[key]}"]`).checked = true;
  } else if (key === "[" || key === "]") byId("brush-size").stepUp(key === "]" ? 1 : -1);
  else if (event.target !== frame) return;
  else if (key in ARROWS) {
    const step = longestSide() / (shiftKey ? 200 : 40);
    const moved = (from, sign, limit) => Math.max(0, Math.min(from + sign * step, limit));
    const { width, height } = example.photo;
    moveTo({ x: moved(cursor.x, ARROWS[key][0], width), y: moved(cursor.y, ARROWS[key][1], height) });
  } else if (key === " ") {
    if (!event.repeat) (penIsDown ? finish : press)();
  } else if (key === "Enter") finish();
  else if (key === "Escape") corners = [];
  else return;
  event.preventDefault();
}

function listen(element, types, handle) {
  for (const type of types.split(" ")) {
    element.addEventListener(type, (event) => {
      const isSecondFinger = type.startsWith("pointer") && !event.isPrimary;
      if (!example || isSecondFinger) return;
      handle(event);
      drawGuides();
    });
  }
}

listen(stage, "pointerdown", (event) => {
  if (event.button !== 0 || (event.target === stage && event.pointerType !== "mouse")) return;
  frame.setPointerCapture(event.pointerId);
  cursor = pointOf(event);
  press();
});
listen(stage, "mousedown", (event) => {
  event.preventDefault(); // Or a press in the margin would take the focus away.
  frame.focus({ preventScroll: true, focusVisible: false });
});
listen(stage, "pointermove", (event) => moveTo(pointOf(event)));
listen(frame, "pointerup pointercancel blur", () => penIsDown && finish());
listen(stage, "dblclick", finish);
listen(byId("paint-work"), "keydown", onKey);
listen(byId("tool"), "change", finish);
listen(byId("undo"), "click", () => travel(-1));
listen(byId("redo"), "click", () => travel(1));
listen(byId("clear"), "click", clear);
listen(byId("absent"), "change", ({ target }) => lesson.update(example, { absent: target.checked }));
listen(byId("remove-example"), "click", () => lesson.remove(example));
