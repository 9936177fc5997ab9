// A photo being tried, with the answers it has had. A release's answer never changes.

import { openPhoto, prepared } from "../photos.js";
import * as api from "../server/api.js";
import { identity, releaseInfo } from "../state/store.js";

// The panel lists every class that is present, and fills up with the likeliest of the rest.
const TAGS_ASKED = 50;

export class Shot {
  #answers = new Map();
  /** The panel's state for each side of a comparison. It survives a redraw. */
  views = [0, 1].map((side) => ({ side, hidden: new Set() }));

  /** The server gets `file`, just as a program would send it. `photo` is for showing. */
  constructor(file, photo) {
    this.file = file;
    this.photo = photo;
  }

  /** A shot holds a copy of the file, so the original may be moved. */
  static open = async (chosen) => Shot.of(await prepared(new File([await chosen.arrayBuffer()], chosen.name)));

  static async of(file) {
    return new Shot(file, await openPhoto(file));
  }

  /** The photo's masks or objects, as `regions`. */
  async masks({ objects, refine, ...query }) {
    const answer = await (objects ? this.#once("instances", query) : this.#once("segment", { ...query, refine }));
    return { ...answer, regions: answer.segments ?? answer.instances };
  }

  tags({ objects, release, detail, scale, min_confidence: cut }) {
    return this.#once("tags", { release, detail, scale, min_confidence: objects ? null : cut, top_k: TAGS_ASKED });
  }

  #once(route, query) {
    const key = JSON.stringify([route, query, identity(releaseInfo(query.release))]);
    if (!this.#answers.has(key)) {
      this.#answers.set(key, api[route](this.file, query));
      this.#answers.get(key).catch(() => this.#answers.delete(key));
    }
    return this.#answers.get(key);
  }
}
