// Following a training job, from the upload to its report. A reload picks it up again.

import * as api from "../api.js";
import { catalogue } from "../catalogue.js";
import { signedIn } from "../credentials.js";
import { byId, fill, h } from "../dom.js";
import { percent } from "../format.js";
import { plainWords } from "../notices.js";
import { report } from "./report.js";

const POLL_SECONDS = 0.5;
const STORED = "everseg-job";
const UNDER_WAY = { queued: "Waiting for a worker", running: "Learning" };

const panel = byId("job");

/** Sends "change" when it becomes busy or free. */
class Job extends EventTarget {
  busy = false;

  /** `sample` is a photo on which to try the class afterwards. */
  start(dataset, fields, sample) {
    return this.#follow("Uploading", api.submit(dataset, fields), sample);
  }

  resume() {
    const id = sessionStorage.getItem(STORED);
    if (id && signedIn()) this.#follow("Learning", api.job(id));
  }

  async #follow(title, asked, sample) {
    this.#setBusy(true);
    const heading = h("h2", {}, title);
    const share = h("span", { class: "faint figure end", "aria-hidden": "true" });
    const bar = h("progress", { "aria-label": "Progress" });
    show(h("div", { class: "row" }, heading, share), bar);
    try {
      let record = await asked;
      const { id } = record;
      sessionStorage.setItem(STORED, id);
      panel.append(h("button", { onclick: () => api.cancel(id) }, "Cancel"));
      while (record.state in UNDER_WAY) {
        if (heading.textContent !== UNDER_WAY[record.state]) heading.textContent = UNDER_WAY[record.state];
        if (record.progress) [bar.value, share.textContent] = [record.progress, percent(record.progress)];
        await api.pause(POLL_SECONDS);
        record = await api.job(id).catch((error) => {
          // A job outlives a restart of the server.
          if (["unreachable", "unavailable"].includes(error.code)) return record;
          throw error;
        });
      }
      if (record.release) await catalogue.refresh();
      show(outcome(record, sample));
    } catch (error) {
      sessionStorage.removeItem(STORED);
      show(failure(plainWords(error), error.code));
    } finally {
      this.#setBusy(false);
    }
  }

  #setBusy(busy) {
    this.busy = busy;
    this.dispatchEvent(new Event("change"));
  }
}

function show(...content) {
  panel.hidden = false;
  fill(panel, content);
  panel.scrollIntoView({ block: "nearest" });
}

function outcome({ state, result, error, code }, sample) {
  if (state === "done") return report(result, sample);
  if (state === "cancelled") return [h("h2", {}, "Cancelled"), h("p", {}, "Nothing was published.")];
  return failure(api.sentence(error), code);
}

function failure(message, code) {
  // The server goes on to name the options of the command line and the route.
  const words = code === "class_exists" ? `${message.replace(/; [^;]*$/, "")}. Tick “Replace classes that exist” to publish its next version.` : message;
  return [h("h2", {}, "That did not work"), h("p", { class: "bad lines", role: "alert" }, words)];
}

export const job = new Job();
job.resume();
