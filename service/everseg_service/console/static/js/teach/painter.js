// Labelling the selected example with a mouse, a finger or the keyboard.

import { catalogue } from "../catalogue.js";
import { byId } from "../dom.js";
import { examples } from "./examples.js";
import { Labelling, allSaved } from "./labelling.js";
import { clear, erase, paint, putObject } from "./labels.js";
import { MaskCanvas } from "./mask.js";
import { prompter } from "./prompting.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const TOOL_KEYS = { s: "select", c: "cut", b: "brush", e: "eraser", p: "polygon", x: "reject", m: "move" };
// In screen pixels: how near its first corner a click closes a polygon, and how far a drag makes a box.
const SNAP = 12;
const MAX_ZOOM = 8;

const frame = byId("painter");
// A mouse also paints from the margin, so that an outline can reach the photo's edge.
const stage = frame.parentElement;
const canvas = new MaskCanvas(byId("paint-mask"));
/** By class and photo, so that each keeps its history. */
const opened = new Map();

let key = null;
let labelling = null;
let drawn = null;
let zoom = 1;
// Points are in pixels of the working size.
let cursor = null;
let corners = [];
/** Where the pen or the button went down. */
let anchor = null;

const tool = () => byId("tool").querySelector(":checked").value;
const isPen = () => ["brush", "eraser"].includes(tool());
const longestSide = () => Math.max(labelling.size.width, labelling.size.height);
const diameter = () => ((byId("brush-size").value / 100) * longestSide()) / zoom;
const snap = () => (SNAP * labelling.size.width) / (frame.clientWidth || Infinity);
const isAt = ({ x, y }) => Math.hypot(x - cursor.x, y - cursor.y) < snap();

export function render() {
  const example = examples.list.find(({ photo }) => photo === examples.selected);
  const wanted = example ? JSON.stringify([examples.name, example.photo]) : null;
  const canPrompt = !catalogue.live || Boolean(catalogue.info(catalogue.live)?.refiner);
  for (const name of ["select", "cut"]) byId("tool").querySelector(`[value="${name}"]`).disabled = !canPrompt;
  if (byId("tool").querySelector(":checked").disabled) useTool("brush");
  if (wanted !== key) open(wanted, example);
  else labelling?.follow(example);
}

/** Resolves once all that was drawn or clicked is on the server. */
export async function settled() {
  finish();
  await prompter.idle;
  await allSaved();
  return !labelling?.isStalled;
}

async function open(wanted, example) {
  finish();
  [key, labelling] = [wanted, null];
  frame.ariaBusy = "true";
  if (!example) return;
  if (!opened.has(wanted)) opened.set(wanted, start(wanted, example));
  const next = await opened.get(wanted);
  if (key !== wanted) return;
  labelling = next;
  const { width, height } = labelling.size;
  cursor = { x: width / 2, y: height / 2 };
  corners = JSON.parse(sessionStorage.getItem(outlineKey()) ?? "[]");
  if (corners.length) useTool("polygon");
  frame.style.setProperty("--ratio", width / height);
  byId("paint-photo").src = labelling.url;
  byId("paint-guide").setAttribute("viewBox", `0 0 ${width} ${height}`);
  zoomTo(1);
  labelling.follow(example);
}

async function start(wanted, { photo }) {
  const started = await Labelling.open(examples.name, photo).catch((error) => {
    opened.delete(wanted);
    if (key === wanted) key = null;
    throw error;
  });
  started.addEventListener("change", draw);
  started.addEventListener("saved", () => examples.refresh(true).catch(() => {}));
  return started;
}

/** An outline that is not closed yet outlives a reload. */
const outlineKey = () => `everseg-outline-${key}`;

function setCorners(next) {
  corners = next;
  if (corners.length) sessionStorage.setItem(outlineKey(), JSON.stringify(corners));
  else sessionStorage.removeItem(outlineKey());
}

function draw() {
  if (!labelling) return;
  const { labels, size } = labelling;
  if (labels !== drawn && !(anchor && isPen())) {
    const nextId = 1 + Math.max(0, ...catalogue.classes.map(({ id }) => id));
    canvas.show((drawn = labels), size, catalogue.find(examples.name)?.id ?? nextId);
  }
  const circle = (id, { x, y }, r) => Object.entries({ cx: x, cy: y, r }).forEach((pair) => byId(id).setAttribute(...pair));
  circle("paint-cursor", cursor, isPen() ? diameter() / 2 : snap() / 3);
  circle("paint-start", corners[0] ?? cursor, corners.length ? snap() / 2 : 0);
  const box = anchor && tool() === "select" && [anchor, { x: cursor.x, y: anchor.y }, cursor, { x: anchor.x, y: cursor.y }, anchor];
  byId("paint-outline").setAttribute("points", (box || [...corners, cursor]).map(({ x, y }) => `${x},${y}`).join(" "));
  byId("undo").disabled = !labelling.canTravel(-1) && !corners.length;
  byId("redo").disabled = !labelling.canTravel(1);
  byId("absent").checked = labels.kind === "negative";
  frame.classList.toggle("moving", tool() === "move");
  frame.ariaBusy = String(prompter.waiting > 0);
  byId("save-state").textContent = labelling.isStalled ? "Not saved yet" : prompter.waiting ? "Looking…" : labelling.isSaved ? "Saved" : "Saving…";
  byId("save-state").classList.toggle("bad", labelling.isStalled);
}

/** End a stroke or close a polygon that is under way. */
function finish() {
  if (!labelling) return;
  const stroked = anchor && isPen();
  anchor = null;
  if (stroked) labelling.edit((tool() === "eraser" ? erase : paint)(canvas.takeDraft()));
  if (corners.length >= 3) {
    canvas.fill(corners);
    labelling.edit(putObject(canvas.takeDraft()));
  }
  setCorners([]);
}

function moveTo(point) {
  if (anchor && isPen()) canvas.stroke(cursor, point, diameter(), tool() === "eraser");
  cursor = point;
}

function press() {
  if (tool() !== "polygon") {
    anchor = cursor;
    moveTo(cursor);
  } else if (corners.length >= 3 && isAt(corners[0])) finish();
  else setCorners([...corners, cursor]);
}

function lift(isCutting = false) {
  if (!anchor || isPen()) return anchor && finish();
  const { width, height } = labelling.size;
  const inside = ({ x, y }) => ({ x: Math.max(0, Math.min(x, width - 1)), y: Math.max(0, Math.min(y, height - 1)) });
  const [from, to, isClick] = [inside(anchor), inside(cursor), isAt(anchor)];
  const box = [Math.min(from.x, to.x), Math.min(from.y, to.y), Math.abs(from.x - to.x), Math.abs(from.y - to.y)];
  anchor = null;
  if (tool() === "select" && !isClick) return box[2] && box[3] && prompter.box(labelling, box);
  if (!isAt(to)) return; // A click in the margin.
  if (tool() === "reject") prompter.reject(labelling, to);
  else if (tool() !== "move") prompter.click(labelling, to, tool() === "select" && !isCutting);
}

function travel(step) {
  if (corners.length && step < 0) return setCorners(corners.slice(0, -1));
  finish();
  labelling.travel(step);
}

function useTool(name) {
  const input = byId("tool").querySelector(`[value="${name}"]`);
  input.checked ||= !input.disabled;
}

/** The point under the cursor stays where it is. */
function zoomTo(next) {
  const place = () => {
    const { left, top, width } = frame.getBoundingClientRect();
    const scale = width / labelling.size.width;
    return [left + cursor.x * scale, top + cursor.y * scale];
  };
  const before = place();
  frame.style.setProperty("--zoom", (zoom = Math.max(1, Math.min(next, MAX_ZOOM))));
  stage.scrollBy(...place().map((now, axis) => now - before[axis]));
  draw();
}

function pointOf({ clientX, clientY }) {
  const box = frame.getBoundingClientRect();
  const scale = labelling.size.width / box.width;
  return { x: (clientX - box.left) * scale, y: (clientY - box.top) * scale };
}

function onKey(event) {
  const { key: pressed, shiftKey } = event;
  if (event.ctrlKey || event.metaKey) {
    if (pressed.toLowerCase() !== "z") return;
    travel(shiftKey ? 1 : -1);
  } else if (pressed in TOOL_KEYS) {
    finish();
    useTool(TOOL_KEYS[pressed]);
  } else if (pressed === "[" || pressed === "]") byId("brush-size").stepUp(pressed === "]" ? 1 : -1);
  else if (pressed === "+" || pressed === "-") zoomTo(zoom * (pressed === "+" ? 2 : 0.5));
  else if (event.target !== frame) return;
  else if (pressed in ARROWS) {
    const step = longestSide() / (shiftKey ? 200 : 40) / zoom;
    const moved = (from, sign, limit) => Math.max(0, Math.min(from + sign * step, limit));
    const { width, height } = labelling.size;
    moveTo({ x: moved(cursor.x, ARROWS[pressed][0], width), y: moved(cursor.y, ARROWS[pressed][1], height) });
  } else if (pressed === " ") {
    if (event.repeat) return;
    if (anchor) return event.preventDefault(), lift();
    press();
    if (!isPen()) lift(shiftKey);
  } else if (pressed === "Enter") nextObject();
  else if (pressed === "Escape") setCorners([]);
  else return;
  event.preventDefault();
}

function nextObject() {
  finish();
  prompter.release();
}

function listen(element, types, handle) {
  for (const type of types.split(" ")) {
    element.addEventListener(type, (event) => {
      const isSecondFinger = type.startsWith("pointer") && !event.isPrimary;
      if (!labelling || isSecondFinger) return;
      handle(event);
      draw();
    }, { passive: false });
  }
}

listen(stage, "pointerdown", (event) => {
  const isOnScrollbar = event.target === stage && (event.offsetX >= stage.clientWidth || event.offsetY >= stage.clientHeight);
  if (event.button !== 0 || isOnScrollbar || (event.target === stage && event.pointerType !== "mouse")) return;
  frame.setPointerCapture(event.pointerId);
  cursor = pointOf(event);
  press();
});
listen(stage, "mousedown", (event) => {
  event.preventDefault(); // Or a press in the margin would take the focus away.
  frame.focus({ preventScroll: true, focusVisible: false });
});
listen(stage, "pointermove", (event) => {
  if (anchor && tool() === "move") stage.scrollBy(-event.movementX, -event.movementY);
  moveTo(pointOf(event));
});
listen(stage, "wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomTo(zoom * 2 ** (-event.deltaY / 200));
});
listen(frame, "pointerup", ({ shiftKey }) => lift(shiftKey));
listen(frame, "pointercancel blur", () => anchor && finish());
listen(stage, "dblclick", () => corners.length && finish());
listen(byId("paint-work"), "keydown", onKey);
listen(byId("tool"), "change", () => finish());
listen(byId("undo"), "click", () => travel(-1));
listen(byId("redo"), "click", () => travel(1));
listen(byId("next-object"), "click", nextObject);
listen(byId("zoom-in"), "click", () => zoomTo(2 * zoom));
listen(byId("zoom-out"), "click", () => zoomTo(zoom / 2));
listen(byId("clear"), "click", () => (setCorners([]), labelling.edit(clear("unlabelled"))));
listen(byId("absent"), "change", ({ target }) => labelling.edit(clear(target.checked ? "negative" : "unlabelled")));
listen(byId("remove-example"), "click", async () => {
  const [removed, { photo }] = [key, labelling];
  await settled();
  await examples.remove(photo);
  opened.delete(removed);
});
prompter.addEventListener("change", draw);
