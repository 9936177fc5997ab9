// Turning a mouse, a finger or the keyboard into edits. Points are in the photo's own pixels.

import { byId } from "../dom.js";
import { cornersOf, polygon, stroke } from "../masks/shapes.js";
import { edit, travel } from "../state/editing.js";
import { frame, inView, pointAt, scale, stage, zoomBy, zoomFactor } from "./viewport.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TOOL_KEYS = { s: "select", c: "cut", b: "brush", e: "eraser", p: "polygon", d: "delete", x: "reject", a: "area", m: "move" };
// In screen pixels: how near its first corner a click closes a polygon, and how far a drag makes a box.
const SNAP = 12;
const DRAG = 6;
// In the photo's pixels: a thinner brush could miss every pixel's centre.
const THINNEST = 1.5;

/** `{name, photo, key, size}`, or null while there is nothing to paint on. */
let target = null;
let cursor = null;
/** The corners of the open polygon. */
let corners = [];
/** Where the pointer has been since it went down, or null while it is up. */
let track = null;
/** Only the clicks of one run add up to an object. */
let run = null;
/** A good part has nothing to label, and can only be looked at. */
let isLocked = false;

const startRun = () => (run = Math.random());

const toolInput = (name) => byId("tool").querySelector(`[value="${name}"]`);
const tool = () => (isLocked ? "move" : byId("tool").querySelector(":checked").value);
const isPen = () => ["brush", "eraser"].includes(tool());
const longestSide = () => Math.max(target.size.width, target.size.height);
const diameter = () => Math.max(THINNEST, ((byId("brush-size").value / 100) * longestSide()) / zoomFactor());
const isWithin = ({ x, y }, pixels) => Math.hypot(x - cursor.x, y - cursor.y) * scale() < pixels;
const outlineKey = () => `everseg-outline-${target.key}`;

export const hasOutline = () => corners.length > 0;
export const dropOutline = () => (setCorners([]), drawGuide());

/** What is under way on the last photo is finished first. An outline that is not closed yet outlives a reload. */
export function use(next) {
  finish();
  target = next;
  startRun();
  if (!target) return;
  cursor = { x: target.size.width / 2, y: target.size.height / 2 };
  corners = JSON.parse(sessionStorage.getItem(outlineKey()) ?? "[]");
  if (corners.length) useTool("polygon");
  drawGuide();
}

export function lock(isOn) {
  if (isLocked === isOn) return;
  isLocked = isOn;
  if (target) drawGuide();
}

export function allowPrompts(isAllowed) {
  for (const name of ["select", "cut"]) toolInput(name).disabled = !isAllowed;
  if (toolInput(tool()).disabled) useTool("brush");
}

/** Mark the clicks and boxes that the server has not answered yet. */
export function showWaiting(edits) {
  const marks = edits.filter(({ waits }) => waits).map(({ change: { point, box } }) =>
    (box ? `M${box[0]} ${box[1]}h${box[2]}v${box[3]}h${-box[2]}z` : point ? `M${point.x} ${point.y}h0` : ""));
  for (const [id, isBox] of [["paint-boxes", true], ["paint-clicks", false]]) {
    byId(id).setAttribute("d", marks.filter((mark) => mark.endsWith("z") === isBox).join(""));
  }
}

function setCorners(next) {
  if (!corners.length && !next.length) return;
  corners = next;
  if (corners.length) sessionStorage.setItem(outlineKey(), JSON.stringify(corners));
  else sessionStorage.removeItem(outlineKey());
  frame.dispatchEvent(new Event("outline"));
}

/** The cursor, and the stroke, box or outline that is under way. */
function drawGuide() {
  const set = (id, attributes) => Object.entries(attributes).forEach((pair) => byId(id).setAttribute(...pair));
  const points = (list) => list.map(({ x, y }) => `${x},${y}`).join(" ");
  const [start, pixel] = [corners[0] ?? cursor, 1 / scale()];
  const box = track && ["select", "area"].includes(tool()) && [...cornersOf(track[0], cursor), track[0]];
  set("paint-cursor", { cx: cursor.x, cy: cursor.y, r: isPen() ? diameter() / 2 : 4 * pixel });
  set("paint-start", { cx: start.x, cy: start.y, r: corners.length ? (SNAP / 2) * pixel : 0 });
  set("paint-outline", { points: points(box || [...corners, cursor]) });
  set("paint-stroke", { points: track && isPen() ? points([track[0], ...track]) : "", "stroke-width": diameter(), class: tool() });
  frame.classList.toggle("moving", tool() === "move");
}

/** End a stroke or close a polygon that is under way. */
export function finish() {
  if (!target) return;
  const [stroked, outline] = [isPen() && track, corners];
  track = null;
  setCorners([]);
  if (stroked) edit(target, { type: tool() === "eraser" ? "erase" : "paint", mask: stroke(stroked, diameter(), target.size) });
  if (outline.length >= 3) edit(target, { type: "put", mask: polygon(outline, target.size) });
  drawGuide();
}

function moveTo(point) {
  cursor = point;
  track?.push(point);
}

function press() {
  if (tool() !== "polygon") track = [cursor];
  else if (corners.length >= 3 && isWithin(corners[0], SNAP)) finish();
  else setCorners([...corners, cursor]);
}

function lift(isCutting = false) {
  if (!track || isPen()) return track && finish();
  const { width, height } = target.size;
  const inside = ({ x, y }) => ({ x: Math.max(0, Math.min(x, width - 0.5)), y: Math.max(0, Math.min(y, height - 0.5)) });
  const [anchor, isClick] = [track[0], isWithin(track[0], DRAG)];
  const [from, to] = [inside(anchor), inside(cursor)];
  const box = [Math.min(from.x, to.x), Math.min(from.y, to.y), Math.abs(from.x - to.x), Math.abs(from.y - to.y)];
  track = null;
  if (tool() === "area") return !isClick && box[2] && box[3] && edit(target, { type: "area", mask: polygon(cornersOf(anchor, cursor), target.size) });
  if (tool() === "select" && !isClick) return box[2] && box[3] && edit(target, { type: "prompt", run, box });
  if (!isWithin(to, SNAP)) return; // A click in the margin.
  if (["reject", "delete"].includes(tool())) edit(target, { type: "pick", tool: tool(), point: to });
  else if (tool() !== "move") edit(target, { type: "prompt", run, point: to, on: tool() === "select" && !isCutting });
}

function step(way) {
  if (corners.length && way === "past") return setCorners(corners.slice(0, -1));
  finish();
  travel(target, way);
}

function useTool(name) {
  toolInput(name).checked ||= !toolInput(name).disabled;
}

function nextObject() {
  finish();
  startRun();
}

function zoomAboutMiddle(factor) {
  const { left, top, right, bottom } = inView();
  zoomBy(factor, (cursor = { x: (left + right) / 2, y: (top + bottom) / 2 }));
}

/** The view follows a cursor that leaves it. */
function nudge([across, down], isFine) {
  const length = longestSide() / (isFine ? 200 : 40) / zoomFactor();
  const moved = (from, sign, limit) => Math.max(0, Math.min(from + sign * length, limit));
  moveTo({ x: moved(cursor.x, across, target.size.width), y: moved(cursor.y, down, target.size.height) });
  const { left, top, right, bottom } = inView();
  const beyond = (at, low, high) => (at - Math.max(low, Math.min(at, high))) * scale();
  stage.scrollBy(beyond(cursor.x, left, right), beyond(cursor.y, top, bottom));
}

function onKey(event) {
  const { key, shiftKey } = event;
  const letter = key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    if (letter !== "z" && letter !== "y") return;
    step(shiftKey || letter === "y" ? "future" : "past");
  } else if (Object.hasOwn(TOOL_KEYS, letter)) {
    finish();
    useTool(TOOL_KEYS[letter]);
  } else if (key === "[" || key === "]") byId("brush-size").stepUp(key === "]" ? 1 : -1);
  else if (["+", "=", "-"].includes(key)) zoomBy(key === "-" ? 0.5 : 2, cursor);
  else if (event.target !== frame) return;
  else if (key in ARROWS) nudge(ARROWS[key], shiftKey);
  else if (key === " ") {
    if (event.repeat) return event.preventDefault();
    if (track) lift();
    else {
      press();
      if (!isPen() && tool() !== "area") lift(shiftKey);
    }
  } else if (key === "Enter") nextObject();
  else if (key === "Escape") {
    track = null;
    setCorners([]);
  } else return;
  event.preventDefault();
}

function listen(element, types, handle) {
  for (const type of types.split(" ")) {
    element.addEventListener(type, (event) => {
      const isSecondFinger = type.startsWith("pointer") && !event.isPrimary;
      if (!target || isSecondFinger) return;
      handle(event);
      drawGuide();
    }, { passive: false });
  }
}

// A mouse also paints from the margin, so that an outline can reach the photo's edge.
listen(stage, "pointerdown", (event) => {
  const isOnScrollbar = event.target === stage && (event.offsetX >= stage.clientWidth || event.offsetY >= stage.clientHeight);
  if (event.button !== 0 || isOnScrollbar || (event.target === stage && event.pointerType !== "mouse")) return;
  frame.setPointerCapture(event.pointerId);
  cursor = pointAt(event.clientX, event.clientY);
  press();
});
listen(stage, "mousedown", (event) => {
  event.preventDefault(); // Otherwise a press in the margin would take the focus away.
  frame.focus({ preventScroll: true, focusVisible: false });
});
listen(stage, "pointermove", (event) => {
  const isMiddleButton = event.buttons === 4;
  if ((track && tool() === "move") || isMiddleButton) stage.scrollBy(-event.movementX, -event.movementY);
  moveTo(pointAt(event.clientX, event.clientY));
});
listen(stage, "wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomBy(2 ** (-event.deltaY / 200), pointAt(event.clientX, event.clientY));
});
listen(frame, "pointerup", ({ shiftKey }) => lift(shiftKey));
listen(frame, "pointercancel blur", () => track && finish());
listen(stage, "dblclick", () => corners.length && finish());
listen(byId("paint-work"), "keydown", onKey);
listen(byId("tool"), "change", () => finish());
listen(byId("undo"), "click", () => step("past"));
listen(byId("redo"), "click", () => step("future"));
listen(byId("next-object"), "click", nextObject);
listen(byId("zoom-in"), "click", () => zoomAboutMiddle(2));
listen(byId("zoom-out"), "click", () => zoomAboutMiddle(0.5));
