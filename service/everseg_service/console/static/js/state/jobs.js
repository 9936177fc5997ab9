// Following a job, from the upload to its end. Only the server says that a job failed, and a reload picks it up again.
// `store.job` is the server's record, or has one of this tab's own states: "preparing", "uploading",
// "publishing" and "interrupted". `waiting` is the error code of the last poll, if it failed.

import { plainWords } from "../problem.js";
import * as api from "../server/api.js";
import { pause } from "../server/http.js";
import { sentence } from "../server/wording.js";
import { refreshListing } from "./examples.js";
import { refreshRegistry } from "./registry.js";
import { fresh, store, update } from "./store.js";

const POLL_SECONDS = 0.5;
const STORED = "everseg-job";
const UNDER_WAY = ["preparing", "uploading", "queued", "running", "publishing"];

export const isBusy = () => UNDER_WAY.includes(store.job?.state);

const show = (job) => update({ job: fresh(store.job, job) });

/** `prepare()` returns the job's fields, or nothing to cancel. Only one job runs at a time. */
export async function startJob(prepare) {
  if (isBusy()) return;
  const before = store.job;
  show({ state: "preparing" });
  const fields = await prepare().finally(() => show(before));
  if (!fields) return;
  sessionStorage.setItem(STORED, "uploading");
  show({ state: "uploading" });
  try {
    const { id } = await api.submit(fields);
    sessionStorage.setItem(STORED, id);
    follow(id);
  } catch (error) {
    sessionStorage.removeItem(STORED);
    show({ state: ["unreachable", "unavailable"].includes(error.code) ? "interrupted" : "failed", error: plainWords(error) });
  }
}

/** The preview's own file goes live. Asking twice is harmless, so after an outage the button stays. */
export async function publishPreview(force) {
  const preview = store.job;
  show({ ...preview, state: "publishing" });
  try {
    await finish(await api.publish(preview.id, force));
  } catch (error) {
    const isStale = ["stale_preview", "class_changed"].includes(error.code);
    show(isStale ? { ...preview, state: "failed", error: error.message } : preview);
    if (!isStale) throw error;
  }
}

export function resumeJob() {
  const id = sessionStorage.getItem(STORED);
  if (id === "uploading") show({ state: "interrupted", error: "The page was reloaded during an upload." });
  else if (id) follow(id);
}

/** Hide a finished job's report. */
export function dismissJob() {
  if (isBusy()) return;
  sessionStorage.removeItem(STORED);
  show(null);
}

async function follow(id) {
  show({ id, state: "queued" });
  for (; ; await pause(POLL_SECONDS)) {
    const record = await api.job(id).catch((error) => error);
    if (record.code === "unknown_job") return show({ state: "failed", error: "The server no longer knows this job." });
    if (record instanceof Error) show({ ...store.job, waiting: record.code });
    else if (UNDER_WAY.includes(record.state)) show(record);
    else return finish(record);
  }
}

/** Load what the job changed before showing that it has ended. */
async function finish(record) {
  await Promise.allSettled([refreshRegistry(true), store.className && refreshListing(store.className, true)]);
  show({ ...record, error: record.error && sentence(record.error) });
}
