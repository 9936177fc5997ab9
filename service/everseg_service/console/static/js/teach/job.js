// The panel that shows this tab's job, from the upload to its report.

import { byId, h, redraw, say } from "../dom.js";
import { listed, percent } from "../format.js";
import * as api from "../server/api.js";
import { aboutZip, sentence } from "../server/wording.js";
import { newest, onSignOut, store } from "../state/store.js";
import { typedLayer } from "./layers.js";
import { previewAgain } from "./learning.js";
import { previews, report } from "./report.js";
import { zipName } from "./upload.js";

const UNDER_WAY = { preparing: "Getting ready", uploading: "Uploading", queued: "Waiting for a worker", running: "Working", publishing: "Publishing" };

const panel = byId("job");
const heading = h("h2");
const subject = h("p", { class: "faint" });
const inWords = (text) => aboutZip(text, zipName() ?? "the zip");
const share = h("span", { class: "faint figure end", "aria-hidden": "true" });
const bar = h("progress", { "aria-label": "Progress" });
let seenEnding = null;

export function renderJob() {
  const job = applies(store.job) ? store.job : null;
  const isUnderWay = job && job.state in UNDER_WAY;
  panel.hidden = !job;
  redraw(panel, isUnderWay ? [job.id, job.state === "publishing"] : [job, store.live, job?.preview && typedLayer(job.options.classes[0])], () => job && (isUnderWay ? progress(job) : ending(job)));
  const isWaiting = store.hasToken && job?.preview && job.result && !job.release && job.state !== "failed";
  redraw(byId("previews"), [isWaiting && job.id], () => isWaiting && previews(job.result));
  if (isUnderWay) showProgress(job);
  else if (job && job !== seenEnding) (byId("previews").firstChild ? byId("teach-page") : panel).scrollIntoView({ block: isWaiting ? "start" : "nearest" });
  if (!isUnderWay) seenEnding = job;
}

onSignOut(renderJob);

/** Hide a report once the version that it published is no longer live. */
function applies(job) {
  if (job?.inspection) return zipName();
  const isLive = ({ digest }) => store.classes.some((entry) => entry.digest === digest);
  return job && !(job.release && newest()?.release > job.release && !job.result.classes.every(isLive));
}

const progress = ({ id, state }) =>
  [h("div", { class: "row" }, heading, share), subject, bar, id && state !== "publishing" && h("button", { onclick: () => api.cancel(id) }, "Cancel")];

function showProgress({ state, waiting, progress: done, options }) {
  redraw(subject, [String(options?.classes)], () => listed(options?.classes ?? []));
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
    return [h("h2", {}, "That did not work"), job.preview && h("p", { class: "faint" }, listed(job.options.classes)),
      h("p", { class: "bad lines", role: "alert" }, inWords(error), code === "stale_release" && ". Learn again, to compare with that release."),
      job.preview && h("button", { "data-key": "again", onclick: () => previewAgain(job) }, "Preview again")];
  }
  if (!inspection) return report(job, inWords);
  return [h("h2", {}, `Read as ${inspection.format}`), h("p", {}, "Tick the classes to learn."),
    inspection.warnings.map((warning) => h("p", { class: "note" }, inWords(sentence(warning))))];
}
