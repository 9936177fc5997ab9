// Labelling by clicks and boxes. The clicks on one object add up, until one falls far from it.

import * as api from "../api.js";
import { complain, notify } from "../notices.js";
import { fromRle } from "../runs.js";
import { erase, hasPixels, isNear, partAt, putObject, reject } from "./labels.js";

const MOST_CLICKS = 32;

/** Sends "change" when it starts or stops waiting. */
class Prompter extends EventTarget {
  /** The object being made: `{labelling, box, clicks, runs}`. */
  active = null;
  waiting = 0;
  idle = Promise.resolve();

  /** The next click starts another object. */
  release() {
    this.#inTurn(async () => (this.active = null));
  }

  /** `on` says that the point is part of the object. */
  click(labelling, point, on) {
    this.#inTurn(async () => {
      const { active } = this;
      const goesOn = active?.labelling === labelling && labelling.labels.objects.includes(active.runs) && active.clicks.length < MOST_CLICKS;
      if (goesOn && isNear(point, active.runs, labelling.size)) await this.#refine({ ...active, clicks: [...active.clicks, { ...point, on }] });
      else if (on) await this.#refine({ labelling, clicks: [{ ...point, on }] });
      else labelling.edit(erase(await maskFor(labelling, null, [{ ...point, on: true }])));
    });
  }

  box(labelling, box) {
    this.#inTurn(() => this.#refine({ labelling, box, clicks: [] }));
  }

  /** Mark as not the class: the part of a mask that is clicked, or else whatever is there. */
  reject(labelling, point) {
    this.#inTurn(async () => {
      const part = partAt(point, labelling.labels, labelling.size);
      if (!part && labelling.labels.kind !== "mask") return notify("Label the class in this photo first, or tick that it is not there.");
      labelling.edit(reject(part ?? (await maskFor(labelling, null, [{ ...point, on: true }]))));
    });
  }

  async #refine({ labelling, box, clicks, runs: earlier }) {
    const runs = await maskFor(labelling, box, clicks);
    if (!hasPixels(runs)) return notify("Nothing was found there. Try a box, or the brush.");
    labelling.edit(putObject(runs, earlier));
    this.active = { labelling, box, clicks, runs };
  }

  #inTurn(step) {
    const count = (change) => {
      this.waiting += change;
      this.dispatchEvent(new Event("change"));
    };
    count(1);
    this.idle = this.idle.then(step).catch(complain).finally(() => count(-1));
  }
}

async function maskFor({ blob, size }, box, clicks) {
  const { masks } = await api.prompt(blob, box, clicks);
  return fromRle(masks[0].mask, size);
}

export const prompter = new Prompter();
