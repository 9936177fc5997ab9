// What a click, a box and "Start from the live version" do to a photo's labels.
// The clicks on one object add up, until one falls far from it or belongs to another `run`.

import { count } from "../format.js";
import { areaOf, boxOf, contains, fingerprintOf, minus, overlaps, partAt, plus, union } from "../masks/algebra.js";
import { fromRle } from "../masks/rle.js";
import { notify } from "../notices.js";
import * as api from "../server/api.js";

const MOST_CLICKS = 32;
// One photo's labels must fit the server's limit on a JSON body.
const MOST_TAKEN = 5000;
// How far outside an object's box a click still adds to it, as a share of the box's longer side.
const REACH = 0.25;
// A new mask that overlaps an object by more than this is that object again.
const SAME_OBJECT_IOU = 0.5;
const PROMPTS = "everseg-prompts";
const MOST_PROMPTS = 50;

const NOTHING = { type: "drop", masks: [] };

/** For `{type: "pick", tool, point}`, where the tool is "delete" or "reject". Null if the server must say what is there. */
export function clickedChange({ tool, point }, labels, size) {
  const object = objectAt(labels, point, size);
  if (tool === "reject" && labels.kind === "mask") return object ? { type: "reject", mask: partAt(object, point, size) } : null;
  if (tool === "reject") notify("Label the class in this photo first, or tick that it is not there.");
  if (!object) return NOTHING;
  return labels.separate ? { type: "drop", masks: [object] } : { type: "erase", mask: partAt(object, point, size) };
}

/**
 * Ask the server for the change. Handles such a "pick", `{type: "prompt", run, box}` or `{type: "prompt", run, point, on}`, and `{type: "take", query, separate}`.
 * `on` says that the point is part of the object. Null where nothing was found.
 */
export async function promptedChange(edit, { labels, size }, quiet) {
  const { type, run, box, point, on } = edit.change;
  if (type === "take") return liveObjects(edit, labels, quiet);
  const maskFor = async (prompt) => fromRle((await api.prompt(edit.name, edit.photo, prompt, quiet)).masks[0]?.mask ?? { counts: "" });
  const meant = box || type === "pick" ? null : objectMeant(edit.change, labels, size);
  if (!box && !on && !meant) return { type: type === "pick" ? "reject" : "erase", mask: await maskFor({ clicks: [{ ...point, on: true }] }) };
  const prompt = { run, box: box ?? meant?.box, clicks: box ? [] : [...(meant?.clicks ?? []), { ...point, on }] };
  const mask = await maskFor(prompt);
  if (!mask.length) return void notify("Nothing was found there. Try a box, or the brush.");
  if (meant?.rest?.length) return { type: "put", mask: plus(meant.rest, mask), earlier: meant.object };
  remember(mask, prompt);
  return { type: "put", mask, earlier: meant?.object ?? labels.objects.findLast((one) => iou(one, mask) > SAME_OBJECT_IOU) };
}

/** The object that a click refines, with the `box` and `clicks` that stand for it. `rest` is the part of it that stays unchanged. */
function objectMeant({ run, point, on }, labels, size) {
  const [clicked, last] = [objectAt(labels, point, size), labels.objects.at(-1)];
  const isUnderWay = last && promptOf(last)?.run === run && isNear(point, last, size);
  const object = (on && clicked) || (isUnderWay && last);
  if (!object) return null;
  const known = promptOf(object);
  if (known && known.clicks.length < MOST_CLICKS) return { ...known, object };
  const part = labels.separate || object !== clicked ? object : partAt(object, point, size);
  const { left, top, right, bottom } = boxOf(part, size);
  return { object, rest: minus(object, part), box: [left, top, right - left, bottom - top], clicks: [] };
}

/** Add the objects that the live class finds in the labelled area, except those already labelled. */
async function liveObjects({ name, photo, change: { query, separate } }, labels, quiet) {
  const file = await api.exampleFile(name, photo, quiet);
  const answer = await (separate ? api.instances(file, { ...query, max_objects: MOST_TAKEN }, quiet) : api.segment(file, query, quiet));
  const taken = union([...labels.objects, labels.rejected]);
  const isNew = (mask) => 2 * areaOf(minus(mask, taken)) > areaOf(mask) && minus(mask, labels.void).length > 0;
  const masks = (answer.instances ?? answer.segments).map(({ mask }) => fromRle(mask)).filter(isNew);
  if (!masks.length) return void notify("The live version finds nothing more here.");
  notify(`Added ${count(masks.length, "object")}. Correct any that are wrong.${answer.truncated.length ? " A limit was reached, so some are missing." : ""}`);
  return { type: "add", masks, separate };
}

/** The latest objects' prompts outlive a reload, since clicks that add to them may still be waiting. */
const prompts = () => JSON.parse(sessionStorage.getItem(PROMPTS) ?? "[]");
const promptOf = (mask) => prompts().findLast(({ object }) => object === fingerprintOf([mask]));
const remember = (mask, prompt) =>
  sessionStorage.setItem(PROMPTS, JSON.stringify([...prompts(), { ...prompt, object: fingerprintOf([mask]) }].slice(-MOST_PROMPTS)));

const objectAt = ({ objects }, point, size) => objects.findLast((mask) => contains(mask, point, size));

const iou = (one, other) => (overlaps(one, other) ? (areaOf(one) - areaOf(minus(one, other))) / areaOf(plus(one, other)) : 0);

function isNear({ x, y }, mask, size) {
  const { left, top, right, bottom } = boxOf(mask, size);
  const margin = REACH * Math.max(right - left, bottom - top);
  return left - margin <= x && x <= right + margin && top - margin <= y && y <= bottom + margin;
}
