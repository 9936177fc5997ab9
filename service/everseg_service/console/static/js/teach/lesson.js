// The lesson being worked on: a name, a layer and examples. Every change is stored at once.

import { nameKey } from "../format.js";
import * as store from "./store.js";

/** An example is `{photo, runs, absent}`. One that is neither painted nor absent is not taught. */
export function stateOf({ runs, absent }) {
  if (absent) return "absent";
  return runs.length > 1 ? "painted" : "to paint";
}

const blank = (name = "") => ({ name, layer: "" });

/** Sends "open" when another lesson is opened, and "change" after every change. */
class Lesson extends EventTarget {
  /** All the stored lessons' records. */
  kept = [];
  record = blank();
  examples = [];
  selected = null;
  #last = Promise.resolve();

  those(state) {
    return this.examples.filter((example) => stateOf(example) === state);
  }

  /** Another stored lesson for the class `name`. */
  namesake(name) {
    return name && this.kept.find((other) => other.id !== this.record.id && nameKey(other.name) === nameKey(name));
  }

  resume() {
    return this.#step(async () => this.#open((await store.lessons()).at(-1) ?? blank()));
  }

  open(record = blank()) {
    return this.#step(() => this.#open(record));
  }

  openFor(name) {
    return this.#step(() => {
      const same = name && nameKey(this.record.name) === nameKey(name);
      return this.#open(same ? this.record : this.namesake(name) || blank(name));
    });
  }

  describe(fields) {
    return this.#step(async () => {
      Object.assign(this.record, fields);
      if (this.record.id) await store.save("lessons", this.record);
    });
  }

  /** Add a photo and select it. If it is an example already, what was painted on it stays. */
  add(photo, runs = []) {
    return this.#step(async () => {
      if (!this.record.id) await store.save("lessons", this.record);
      const known = this.examples.find((example) => example.photo.key === photo.key);
      const example = known ?? { lesson: this.record.id, photo, runs, absent: false };
      if (stateOf(example) === "to paint") example.runs = runs;
      await store.save("examples", example);
      if (!known) this.examples.push(example);
      return (this.selected = example);
    });
  }

  select(example) {
    this.selected = example;
    this.dispatchEvent(new Event("change"));
  }

  update(example, fields) {
    Object.assign(example, fields);
    return this.#step(() => store.save("examples", example));
  }

  remove(example) {
    return this.#step(async () => {
      await store.erase("examples", example.id);
      const place = this.examples.indexOf(example);
      this.examples = this.examples.filter((other) => other !== example);
      this.selected = this.examples[place] ?? this.examples.at(-1) ?? null;
      if (!this.examples.length) await this.#forget(blank(this.record.name));
    });
  }

  /** Move the examples to the lesson `other`, and go on there. */
  join(other) {
    return this.#step(async () => {
      for (const example of this.examples) await store.save("examples", { ...example, lesson: other.id });
      await this.#forget(other);
    });
  }

  forget() {
    return this.#step(async () => {
      for (const { id } of this.examples) await store.erase("examples", id);
      await this.#forget(blank());
    });
  }

  async #forget(next) {
    if (this.record.id) await store.erase("lessons", this.record.id);
    await this.#open(next);
  }

  async #open(record) {
    this.examples = record.id ? await store.examplesOf(record.id) : [];
    this.record = record;
    this.selected = this.examples[0] ?? null;
    this.dispatchEvent(new Event("open"));
  }

  /** Changes are made one at a time, in the order in which they were asked for. */
  #step(change) {
    const done = this.#last.then(async () => {
      const result = await change();
      this.kept = await store.lessons();
      this.dispatchEvent(new Event("change"));
      return result;
    });
    this.#last = done.catch(() => {});
    return done;
  }
}

export const lesson = new Lesson();
