// What the registry holds now. Pages listen for "change".

import * as api from "./api.js";
import { byId, fill, h } from "./dom.js";
import { count, nameKey } from "./format.js";

const PAGE = 50;
const POLL_SECONDS = 3;

class Catalogue extends EventTarget {
  /** The release that the server answers from. One that follows an alias may be behind the newest. */
  live = null;
  /** Of the newest release, which is what every change applies to. */
  classes = [];
  taggers = [];
  /** Newest first. */
  releases = [];
  aliases = [];
  #wanted = PAGE;
  #asked = 0;
  #applied = 0;

  get newest() {
    return this.releases[0];
  }

  get hasOlder() {
    return this.releases.at(-1)?.parent != null;
  }

  find(name) {
    return this.classes.find((entry) => nameKey(entry.name) === nameKey(name));
  }

  info(number) {
    return this.releases.find(({ release }) => release === number);
  }

  async refresh(quiet = false) {
    const turn = ++this.#asked;
    const [{ release: live }, history, { aliases }] = await Promise.all([api.health(), api.releases(this.#wanted, quiet), api.aliases(quiet)]);
    const releases = history.releases.reverse();
    const isSame = identity(releases[0]) === identity(this.newest);
    const { classes, taggers } = isSame ? this : await api.classes(releases[0].release, quiet);
    if (turn < this.#applied) return; // A late answer.
    const changed = JSON.stringify([live, releases, aliases]) !== JSON.stringify([this.live, this.releases, this.aliases]);
    Object.assign(this, { live, releases, aliases, classes, taggers });
    this.#applied = turn;
    show([`Release ${live}`, h("span", {}, ` · ${count(classes.length, "class", "classes")}`)], false);
    if (changed) this.dispatchEvent(new Event("change"));
  }

  showOlder() {
    this.#wanted += PAGE;
    return this.refresh();
  }

  /** Notice what others publish, and a server that comes back with another registry. */
  async follow() {
    for (let quiet = false; ; quiet = true) {
      if (!document.hidden || !quiet) {
        await this.refresh(quiet).catch(({ code }) => show(code === "unauthorized" ? "Signed out" : "No connection", true));
        this.dispatchEvent(new Event("poll"));
      }
      await api.pause(POLL_SECONDS);
    }
  }
}

/** The time tells apart two registries' releases of one number. */
export const identity = (info) => info && `${info.release}/${info.time}`;

function show(content, bad) {
  fill(byId("live"), content);
  byId("live").classList.toggle("bad", bad);
}

export const catalogue = new Catalogue();
