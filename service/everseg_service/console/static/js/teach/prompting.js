// The edits that wait for the server's masks, in the order in which they were asked for.
// The clicks on one object add up, until one falls far from it.

import { count } from "../format.js";
import { areaOf, boxOf, contains, isSame, minus, partAt, union } from "../masks/algebra.js";
import { fromRle } from "../masks/rle.js";
import { complain, notify } from "../notices.js";
import { isPassing } from "../problem.js";
import * as api from "../server/api.js";
import { edit } from "../state/editing.js";
import { shownLabels } from "../state/examples.js";
import { findClass, newest } from "../state/store.js";

const MOST_CLICKS = 32;
// One photo's labels must fit the server's limit on a JSON body.
const MOST_TAKEN = 5000;
// Of an object's longer side: how far beyond its box a click still adds to it.
const REACH = 0.25;

/** Sends "change" when it starts or stops waiting. A `target` is `{name, photo, key, size}`. */
class Prompter extends EventTarget {
  waiting = 0;
  idle = Promise.resolve();
  /** The object being made: `{key, box, clicks, mask}`. */
  #active = null;

  /** The next click starts another object. */
  release() {
    this.#inTurn(async () => (this.#active = null));
  }

  /** `on` says that the point is part of the object. */
  click(target, point, on) {
    this.#inTurn(async () => {
      const active = this.#active;
      const goesOn = active?.key === target.key && active.clicks.length < MOST_CLICKS && shownLabels(target.key).objects.some((one) => isSame(one, active.mask));
      if (goesOn && isNear(point, active.mask, target.size)) await this.#refine(target, { ...active, clicks: [...active.clicks, { ...point, on }] });
      else if (on) await this.#refine(target, { clicks: [{ ...point, on }] });
      else edit(target, { type: "erase", mask: await maskAt(target, point) });
    });
  }

  box(target, box) {
    this.#inTurn(() => this.#refine(target, { box, clicks: [] }));
  }

  /** The object that is clicked or, where objects are not told apart, that part of the mask. */
  drop(target, point) {
    this.#inTurn(async () => {
      const object = objectAt(target, point);
      if (object && shownLabels(target.key).separate) edit(target, { type: "drop", masks: [object] });
      else if (object) edit(target, { type: "erase", mask: partAt(object, point, target.size) });
    });
  }

  /** Mark as not the class: the part of a mask that is clicked, or else whatever is there. */
  reject(target, point) {
    this.#inTurn(async () => {
      if (shownLabels(target.key).kind !== "mask") return notify("Label the class in this photo first, or tick that it is not there.");
      const object = objectAt(target, point);
      edit(target, { type: "reject", mask: object ? partAt(object, point, target.size) : await maskAt(target, point) });
    });
  }

  /** Add what the class's newest version finds in the labelled area, but for what is labelled already. */
  takeObjects(target) {
    this.#inTurn(async () => {
      const [file, { name, card }] = [await api.exampleFile(target.name, target.photo), findClass(target.name)];
      const query = { classes: name, release: newest().release };
      const separate = Boolean(newest().refiner) || card.head_kind === "pixel";
      const answer = await (separate ? api.instances(file, { ...query, max_objects: MOST_TAKEN }) : api.segment(file, query));
      const labels = shownLabels(target.key);
      const taken = union([...labels.objects, labels.rejected]);
      const isNew = (mask) => 2 * areaOf(minus(mask, taken)) > areaOf(mask) && minus(mask, labels.void).length > 0;
      const masks = (answer.instances ?? answer.segments).map(({ mask }) => fromRle(mask)).filter(isNew);
      if (!masks.length) return notify("The live version finds nothing more here.");
      const { undo } = edit(target, { type: "add", masks, separate });
      notify(`Added ${count(masks.length, "object")}. Mend what is wrong.${answer.truncated.length ? " A limit was met, so some are missing." : ""}`, { label: "Undo", run: undo });
    });
  }

  async #refine(target, { box = null, clicks, mask: earlier }) {
    const mask = await maskFor(target, box, clicks);
    if (!mask.length) return notify("Nothing was found there. Try a box, or the brush.");
    edit(target, { type: "put", mask, earlier });
    this.#active = { key: target.key, box, clicks, mask };
  }

  #inTurn(step) {
    const tally = (change) => {
      this.waiting += change;
      this.dispatchEvent(new Event("change"));
    };
    const failed = (error) => complain(error, isPassing(error) && { label: "Try again", run: () => this.#inTurn(step) });
    tally(1);
    this.idle = this.idle.then(step).catch(failed).finally(() => tally(-1));
  }
}

async function maskFor({ name, photo }, box, clicks) {
  const { masks } = await api.prompt(name, photo, box, clicks);
  return fromRle(masks[0]?.mask ?? { counts: "" });
}

const maskAt = (target, point) => maskFor(target, null, [{ ...point, on: true }]);

const objectAt = ({ key, size }, point) => shownLabels(key).objects.findLast((mask) => contains(mask, point, size));

function isNear({ x, y }, mask, size) {
  const { left, top, right, bottom } = boxOf(mask, size);
  const margin = REACH * Math.max(right - left, bottom - top);
  return left - margin <= x && x <= right + margin && top - margin <= y && y <= bottom + margin;
}

export const prompter = new Prompter();
