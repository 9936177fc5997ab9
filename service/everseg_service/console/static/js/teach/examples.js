// The examples of the class being worked on, as the server keeps them.

import * as api from "../api.js";
import { nameKey } from "../format.js";
import { notify } from "../notices.js";

const STORED = "everseg-class";
const NONE = { version: 0, examples: [], set_aside: {} };

/** Sends "open" when another class is opened, and "change" after every change. */
class Examples extends EventTarget {
  name = sessionStorage.getItem(STORED) ?? "";
  kept = NONE;
  /** The counts of every class that has examples. */
  sets = [];
  /** A photo's digest. */
  selected = null;

  /** Each photo in use, with its newest labels, in the order in which this tab first saw them. */
  list = [];

  /** Whether a version was learned from them, so that the next can add to it. */
  get hasAccepted() {
    return this.kept.examples.some(({ state }) => state === "accepted");
  }

  those(...kinds) {
    return this.list.filter(({ kind }) => kinds.includes(kind));
  }

  /** Another name opens another class's examples. It never relabels these. */
  async open(name) {
    if (nameKey(name) !== nameKey(this.name)) Object.assign(this, { kept: NONE, list: [], selected: null });
    sessionStorage.setItem(STORED, (this.name = name));
    this.dispatchEvent(new Event("open"));
    await this.refresh();
  }

  async refresh(quiet = false) {
    const { name } = this;
    const kept = name ? await api.examples(name, quiet) : NONE;
    if (name !== this.name) return;
    const inUse = kept.examples.filter(({ state }) => state === "pending" || state === "accepted");
    const newest = new Map(inUse.map((example) => [example.photo, example]));
    const order = new Set([...this.list.map(({ photo }) => photo), ...newest.keys()]);
    const changed = JSON.stringify(kept) !== JSON.stringify(this.kept);
    Object.assign(this, { kept, list: [...order].filter((photo) => newest.has(photo)).map((photo) => newest.get(photo)) });
    if (changed) this.select(newest.has(this.selected) ? this.selected : this.list[0]?.photo ?? null);
  }

  async refreshSets() {
    const { sets } = await api.exampleSets();
    if (JSON.stringify(sets) === JSON.stringify(this.sets)) return;
    this.sets = sets;
    this.dispatchEvent(new Event("change"));
  }

  select(photo) {
    this.selected = photo;
    this.dispatchEvent(new Event("change"));
  }

  /** A yes (`positive`) or a no (`negative`). A yes never replaces a mask. */
  answer(name, file, kind) {
    return this.#add(name, file, (known) => !(kind === "positive" && known.kind === "mask") && { kind, correction: true });
  }

  /** Start from the model's masks, unless the photo has been painted already. */
  correct(name, file, objects, separate) {
    const labelling = objects.length ? { kind: "mask", labels: { objects, separate }, correction: true } : { kind: "unlabelled", correction: true };
    return this.#add(name, file, (known) => known.kind !== "mask" && labelling);
  }

  /** For as long as its notice shows, it can be put back. */
  async remove(photo) {
    const { name } = this;
    const [{ example, labels }, blob] = await Promise.all([api.example(name, photo), api.exampleImage(name, photo)]);
    await api.drop(name, example);
    const run = () => this.#add(name, new File([blob], example.name), () => ({ kind: example.kind, labels, correction: example.correction }));
    notify(`Removed ${example.name}.`, { label: "Undo", run });
    await this.refresh();
  }

  async #add(name, file, labellingFor) {
    const known = await api.keep(name, file);
    const labelling = labellingFor(known);
    if (labelling) await api.label(name, known, labelling);
    await this.open(name);
    this.select(known.photo);
  }
}

export const examples = new Examples();
