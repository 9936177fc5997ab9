// What the server holds now. Pages listen for "change".

import * as api from "./api.js";
import { byId, fill, h } from "./dom.js";
import { count, nameKey } from "./format.js";

const PAGE = 50;
const POLL_SECONDS = 3;

class Catalogue extends EventTarget {
  release = null;
  classes = [];
  /** Newest first. */
  releases = [];
  #wanted = PAGE;

  get hasOlder() {
    return this.releases.at(-1)?.parent != null;
  }

  find(name) {
    return this.classes.find((entry) => nameKey(entry.name) === nameKey(name));
  }

  async refresh() {
    const [served, history] = await Promise.all([api.classes(), api.releases(this.#wanted)]);
    if (served.release < this.release) return; // A late answer, or a replica that is behind.
    Object.assign(this, served, { releases: history.releases.reverse() });
    this.#show(true);
    this.dispatchEvent(new Event("change"));
  }

  showOlder() {
    this.#wanted += PAGE;
    return this.refresh();
  }

  /** Notice what others publish. */
  async follow() {
    for (;;) {
      await api.pause(POLL_SECONDS);
      if (document.hidden) continue;
      try {
        const { release } = await api.health();
        this.#show(true);
        if (release > this.release) await this.refresh();
      } catch (error) {
        if (error.code === "unauthorized") return; // Declined: do not keep asking.
        this.#show(false);
      }
    }
  }

  #show(reachable) {
    const summary = [`Release ${this.release}`, h("span", {}, ` · ${count(this.classes.length, "class", "classes")}`)];
    fill(byId("live"), reachable ? this.release && summary : "No connection");
    byId("live").classList.toggle("bad", !reachable);
  }
}

export const catalogue = new Catalogue();
