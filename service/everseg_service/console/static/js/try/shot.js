// A photo being tried, with the answers it has had. A release's answer never changes.

import * as api from "../api.js";

// The panel lists every class that is present, and fills up with the likeliest of the rest.
const TAGS_ASKED = 50;

// One request at a time, so that none is timed while it waits for another.
let queue = Promise.resolve();

export class Shot {
  #answers = new Map();

  /** The server gets `file`, just as a program would send it. `photo` is for showing. */
  constructor(file, photo) {
    this.file = file;
    this.photo = photo;
  }

  segment(query) {
    return this.#once(api.segment, query);
  }

  tags(query) {
    return this.#once(api.tags, { ...query, top_k: TAGS_ASKED });
  }

  #once(route, query) {
    const key = JSON.stringify([route.name, query]);
    if (!this.#answers.has(key)) {
      const answer = queue.then(async () => {
        const start = performance.now();
        return { ...(await route(this.file, query)), milliseconds: performance.now() - start };
      });
      queue = answer.catch(() => this.#answers.delete(key));
      this.#answers.set(key, answer);
    }
    return this.#answers.get(key);
  }
}
