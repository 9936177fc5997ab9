// One example being labelled. Each edit is saved at once, on top of whatever the server holds by then.

import * as api from "../api.js";
import { complain, notify } from "../notices.js";
import { LONGEST_SIDE } from "../photos.js";
import { fromRle, toRle } from "../runs.js";
import { hasPixels } from "./labels.js";

const RETRY_SECONDS = 2;
const saving = new Set();

/** Resolves once every edit so far is on the server, or has been refused. */
export const allSaved = () => Promise.all([...saving].map(({ saved }) => saved));

addEventListener("beforeunload", (event) => saving.size && event.preventDefault());

/** Sends "change" when its labels or its state change, and "saved" after each save. */
export class Labelling extends EventTarget {
  /** As they are shown: with the edits that are not saved yet. */
  labels = null;
  saved = Promise.resolve();
  isStalled = false;
  #stored;
  #unsaved = [];
  #history = { past: [], future: [] };
  /** A mask that no edit touched goes back as it came, at the photo's full size. */
  #sources = new WeakMap();

  static async open(name, photo) {
    const blob = await api.exampleImage(name, photo, LONGEST_SIDE);
    const { width, height } = await createImageBitmap(blob);
    const labelling = Object.assign(new Labelling(), { name, photo, blob, url: URL.createObjectURL(blob), size: { width, height } });
    await labelling.#load();
    return labelling;
  }

  get isSaved() {
    return !saving.has(this);
  }

  /** -1 for undo, and 1 for redo. */
  canTravel(step) {
    return this.#history[step < 0 ? "past" : "future"].length > 0;
  }

  edit(change) {
    this.#history = { past: [...this.#history.past, this.labels], future: [] };
    this.#apply(change);
  }

  travel(step) {
    const { past, future } = this.#history;
    const [from, to] = step < 0 ? [past, future] : [future, past];
    if (!from.length) return;
    to.push(this.labels);
    const labels = from.pop();
    this.#apply(Object.assign(() => labels, { isTravel: true }));
  }

  /** Take up what another tab or admin has saved. */
  async follow({ version }) {
    if (this.isSaved && version > this.#stored.example.version) await this.#load();
  }

  #apply(change) {
    this.labels = change(this.labels, this.size);
    this.#unsaved.push(change);
    if (this.isSaved) {
      saving.add(this);
      this.saved = this.#save().catch((error) => this.#giveUp(error)).finally(() => this.#done());
    }
    this.dispatchEvent(new Event("change"));
  }

  async #save() {
    while (this.#unsaved.length) {
      const count = this.#unsaved.length;
      try {
        this.#stored.example = await api.label(this.name, this.#stored.example, this.#body());
        this.#unsaved.splice(0, count);
        this.isStalled = false;
      } catch (error) {
        if (error.code === "stale_example") {
          await this.#load();
          notify("This photo was also changed somewhere else. It now has both changes.");
        } else if (api.isPassing(error) && error.code !== "unauthorized") {
          this.isStalled = true;
          this.dispatchEvent(new Event("change"));
          await api.pause(RETRY_SECONDS);
        } else throw error;
      }
    }
  }

  /** The edits stay on the screen, and go with the next one. */
  #giveUp(error) {
    this.isStalled = true;
    complain(error);
  }

  #done() {
    saving.delete(this);
    for (const type of ["change", "saved"]) this.dispatchEvent(new Event(type));
  }

  async #load() {
    this.#stored = await api.example(this.name, this.photo);
    const { example: { kind }, labels } = this.#stored;
    const read = (rle) => {
      const runs = rle ? fromRle(rle, this.size) : null;
      if (runs) this.#sources.set(runs, rle);
      return runs;
    };
    const stored = { kind, objects: labels?.objects.map(read) ?? [], separate: labels?.separate ?? true, rejected: read(labels?.rejected), void: read(labels?.void) };
    // Going back in this tab's history would undo the other's work too.
    this.#history = { past: [], future: [] };
    this.#unsaved = this.#unsaved.filter(({ isTravel }) => !isTravel);
    this.labels = this.#unsaved.reduce((before, change) => change(before, this.size), stored);
    this.dispatchEvent(new Event("change"));
  }

  #body() {
    const { kind, objects, separate, rejected, void: unsure } = this.labels;
    const write = (runs) => this.#sources.get(runs ?? []) ?? (hasPixels(runs) ? toRle(runs, this.size, this.#stored) : null);
    const labels = kind === "mask" ? { objects: objects.map(write), separate, rejected: write(rejected), void: write(unsure) } : null;
    return { kind, labels, correction: this.#stored.example.correction || kind === "negative" };
  }
}
