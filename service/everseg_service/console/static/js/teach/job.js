// The panel that shows this tab's job, from the upload to its report.

import { byId, h, redraw, say } from "../dom.js";
import { percent } from "../format.js";
import * as api from "../server/api.js";
import { sentence } from "../server/http.js";
import { newest, store } from "../state/store.js";
import { preview } from "./learning.js";
import { previews, report } from "./report.js";
import { hasZip } from "./upload.js";

const UNDER_WAY = { preparing: "Getting ready", uploading: "Uploading", queued: "Waiting for a worker", running: "Working", publishing: "Publishing" };

const panel = byId("job");
const heading = h("h2");
const share = h("span", { class: "faint figure end", "aria-hidden": "true" });
const bar = h("progress", { "aria-label": "Progress" });
let seenEnding = null;

export function renderJob() {
  const job = applies(store.job) ? store.job : null;
  const isUnderWay = job && job.state in UNDER_WAY;
  panel.hidden = !job;
  redraw(panel, isUnderWay ? [job.id, job.state === "publishing"] : [job, store.live], () => job && (isUnderWay ? progress(job) : ending(job)));
  const isWaiting = job?.preview && job.result && !job.release && job.state !== "failed";
  redraw(byId("previews"), [isWaiting && job.id], () => isWaiting && previews(job.result));
  if (isUnderWay) showProgress(job);
  else if (job && job !== seenEnding) (byId("previews").firstChild ? byId("teach-page") : panel).scrollIntoView({ block: isWaiting ? "start" : "nearest" });
  if (!isUnderWay) seenEnding = job;
}

/** A report goes once what it published is no longer live. */
function applies(job) {
  if (job?.inspection) return hasZip();
  const isLive = ({ digest }) => store.classes.some((entry) => entry.digest === digest);
  return job && !(job.release && newest()?.release > job.release && !job.result.classes.every(isLive));
}

const progress = ({ id, state }) =>
  [h("div", { class: "row" }, heading, share), bar, id && state !== "publishing" && h("button", { onclick: () => api.cancel(id) }, "Cancel")];

function showProgress({ state, waiting, progress: done }) {
  const hindrance = waiting && `The job goes on. ${waiting === "unauthorized" ? "Sign in to follow it" : "Waiting for the server"}`;
  say(heading, hindrance || UNDER_WAY[state]);
  say(share, state === "running" && done ? percent(done) : "");
  if (state === "running" && done) bar.value = done;
  else bar.removeAttribute("value");
}

function ending(job) {
  const { state, error, code, inspection } = job;
  if (state === "cancelled") return [h("h2", {}, "Cancelled"), h("p", {}, "Nothing was published.")];
  if (state === "interrupted") {
    return [h("h2", {}, "Interrupted"), h("p", {}, `${error} If the job had arrived, its result will show under Releases. If not, start it again.`)];
  }
  if (state === "failed") {
    return [h("h2", {}, "That did not work"),
      h("p", { class: "bad lines", role: "alert" }, error, code === "stale_release" && ". Learn again, to compare with that release."),
      job.preview && h("button", { onclick: preview }, "Preview again")];
  }
  if (!inspection) return report(job);
  return [h("h2", {}, `Read as ${inspection.format}`), h("p", {}, "Tick the classes to learn."),
    inspection.warnings.map((warning) => h("p", { class: "note" }, sentence(warning)))];
}
