// Following a job, from the upload to its end. Only the server says that a job failed, and a reload picks it up again.

import * as api from "../api.js";
import { catalogue } from "../catalogue.js";
import { byId, fill, h } from "../dom.js";
import { percent } from "../format.js";
import { plainWords } from "../notices.js";

const POLL_SECONDS = 0.5;
const STORED = "everseg-job";
const UPLOADING = "uploading";
const UNDER_WAY = { queued: "Waiting for a worker", running: "Working" };

const panel = byId("job");

/** Sends "change" when it becomes busy or free, and "done" with the record of a job that succeeded. */
class Job extends EventTarget {
  busy = false;

  /** `prepare()` gives the job's fields, or nothing. While one is busy, no other starts. */
  async start(prepare) {
    if (this.busy) return;
    this.#setBusy(true);
    try {
      const fields = await prepare();
      if (fields) await this.#submit(fields);
    } finally {
      this.#setBusy(false);
    }
  }

  resume() {
    const id = sessionStorage.getItem(STORED);
    if (id === UPLOADING) this.#unsure("The page was reloaded during an upload.");
    else if (id) this.start(() => this.#follow(id));
  }

  show(...content) {
    panel.hidden = !content.length;
    fill(byId("previews"));
    fill(panel, content);
    panel.scrollIntoView({ block: "nearest" });
  }

  /** Its report no longer applies. */
  forget() {
    if (this.busy) return;
    sessionStorage.removeItem(STORED);
    this.show();
  }

  async #submit(fields) {
    sessionStorage.setItem(STORED, UPLOADING);
    this.show(h("h2", {}, "Uploading"), h("progress", { "aria-label": "Progress" }));
    let id;
    try {
      ({ id } = await api.submit(fields));
    } catch (error) {
      sessionStorage.removeItem(STORED);
      return ["unreachable", "unavailable"].includes(error.code) ? this.#unsure(error.message) : this.#fail(plainWords(error));
    }
    sessionStorage.setItem(STORED, id);
    await this.#follow(id);
  }

  async #follow(id) {
    const heading = h("h2", {}, UNDER_WAY.queued);
    const share = h("span", { class: "faint figure end", "aria-hidden": "true" });
    const bar = h("progress", { "aria-label": "Progress" });
    const say = (text) => heading.textContent === text || (heading.textContent = text);
    this.show(h("div", { class: "row" }, heading, share), bar, h("button", { onclick: () => api.cancel(id) }, "Cancel"));
    for (; ; await api.pause(POLL_SECONDS)) {
      const record = await api.job(id).catch((error) => error);
      if (record instanceof Error) {
        if (record.code === "unknown_job") return this.#fail("The server no longer knows this job.");
        say(record.code === "unauthorized" ? "The job goes on. Sign in to follow it" : "The job goes on. Waiting for the server");
      } else if (record.state in UNDER_WAY) {
        say(UNDER_WAY[record.state]);
        if (record.progress) [bar.value, share.textContent] = [record.progress, percent(record.progress)];
      } else return this.#end(record);
    }
  }

  async #end(record) {
    await catalogue.refresh(true).catch(() => {});
    if (record.state === "done") this.dispatchEvent(new CustomEvent("done", { detail: record }));
    else if (record.state === "cancelled") this.show(h("h2", {}, "Cancelled"), h("p", {}, "Nothing was published."));
    else this.#fail(api.sentence(record.error) + (record.code === "stale_release" ? ". Learn again, to compare with that release." : ""));
  }

  #fail(message) {
    this.show(h("h2", {}, "That did not work"), h("p", { class: "bad lines", role: "alert" }, message));
  }

  #unsure(cause) {
    this.show(h("h2", {}, "Interrupted"), h("p", {}, `${cause} If the job had arrived, its result will show under Releases. If not, start it again.`));
  }

  #setBusy(busy) {
    this.busy = busy;
    this.dispatchEvent(new Event("change"));
  }
}

export const job = new Job();
