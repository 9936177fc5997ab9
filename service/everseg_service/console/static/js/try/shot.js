// A photo being tried, with the answers it has had. A release's answer never changes.

import * as api from "../api.js";
import { catalogue, identity } from "../catalogue.js";

// The panel lists every class that is present, and fills up with the likeliest of the rest.
const TAGS_ASKED = 50;

export class Shot {
  #answers = new Map();

  /** The server gets `file`, just as a program would send it. `photo` is for showing. */
  constructor(file, photo) {
    this.file = file;
    this.photo = photo;
  }

  /** Its masks or its objects, as `regions`. */
  async masks({ objects, refine, ...query }) {
    const answer = await (objects ? this.#once("instances", query) : this.#once("segment", { ...query, refine }));
    return { ...answer, regions: answer.segments ?? answer.instances };
  }

  tags({ objects, release, detail, min_confidence: cut }) {
    return this.#once("tags", { release, detail, min_confidence: objects ? null : cut, top_k: TAGS_ASKED });
  }

  #once(route, query) {
    const key = JSON.stringify([route, query, identity(catalogue.info(query.release))]);
    if (!this.#answers.has(key)) {
      this.#answers.set(key, api[route](this.file, query));
      this.#answers.get(key).catch(() => this.#answers.delete(key));
    }
    return this.#answers.get(key);
  }
}
