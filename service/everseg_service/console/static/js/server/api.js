// The server's routes.

import { settle } from "../notices.js";
import { drop, obtain, secretFor } from "./credentials.js";
import { pause, request, unreachable } from "./http.js";

const RETRIES = 3;
const EXAMPLES = "v1/admin/examples";
const JOBS = "v1/admin/jobs";

/** A `quiet` request, which the user did not ask for, never prompts for a token or key. */
async function send(method, path, { quiet = false, kind = path.startsWith("v1/admin/") ? "token" : "key", ...options } = {}) {
  for (let retries = 0; ; ) {
    const secret = secretFor(kind);
    try {
      const response = await request(method, path, secret, options);
      // A success closes the error notices that it outdates.
      settle((code) => ["unreachable", "unavailable"].includes(code) || (method !== "GET" && !quiet && code !== "file"));
      return response;
    } catch (error) {
      if (error.code === "unauthorized" && secret !== null) drop(secret);
      if (error.code === "unauthorized" && !quiet) await obtain(kind);
      else if (error.code === "overloaded" && retries++ < RETRIES) await pause(retries);
      else throw error;
    }
  }
}

const cutOff = () => Promise.reject(unreachable());
const json = async (...call) => (await send(...call)).json().catch(cutOff);
const blob = async (...call) => (await send(...call)).blob().catch(cutOff);

export const health = () => json("GET", "healthz", { seconds: 10, quiet: true });
export const classes = (release, quiet) => json("GET", "v1/classes", { query: { release }, quiet });
export const releases = (last, quiet) => json("GET", "v1/releases", { query: { last }, quiet });
export const aliases = (quiet) => json("GET", "v1/aliases", { quiet });

/** A request about a file, which is read for its own `channels`. */
const about = (file, query) => ({ body: file, query: { ...query, channels: file.channels } });

export const tags = (file, query) => json("POST", "v1/tags", about(file, query));
export const appraise = (file, name, release) => json("POST", "v1/suggest", about(file, { class: name, release }));
export const segment = (file, query, quiet) => timed("v1/segment", file, query, quiet);
export const instances = (file, query, quiet) => timed("v1/instances", file, query, quiet);
export const inspect = (body) => json("POST", "v1/inspect", { body });
/** The photo as the networks see it. */
export const picture = (body, side, channels) => blob("POST", "v1/inspect", { body, query: { format: "jpeg", max_side: side, channels } });

// Each change takes the release that the user saw.
export const register = (body, query, seen) => json("POST", "v1/admin/classes", { body, query: { ...query, if_release: seen } });
export const set = (id, settings, seen) => json("PATCH", `v1/admin/classes/${id}`, { json: settings, query: { if_release: seen } });
export const remove = (id, seen) => json("DELETE", `v1/admin/classes/${id}`, { query: { if_release: seen } });
export const rollback = (release, seen) => json("POST", "v1/admin/rollback", { json: { release }, query: { if_release: seen } });
export const moveAlias = (name, release, previous) =>
  json("PUT", `v1/admin/aliases/${encodeURIComponent(name)}`, { json: { release, if_previous: previous } });

export const forecastReplacement = (body) => json("POST", "v1/admin/forecast/classes", { body });
export const forecastRollback = (release) => json("GET", "v1/admin/forecast/rollback", { query: { release } });

export const job = (id) => json("GET", `${JOBS}/${id}`, { quiet: true, seconds: 20 });
export const cancel = (id) => json("DELETE", `${JOBS}/${id}`);
export const publish = (id, force) => json("POST", `${JOBS}/${id}/publish`, { query: { force } });

export const exampleSets = () => json("GET", EXAMPLES, { quiet: true });
export const examples = (name, quiet) => json("GET", EXAMPLES, { query: { class: name }, quiet });
export const exportExamples = (name) => blob("GET", `${EXAMPLES}/export`, { query: { class: name }, seconds: 0 });
export const forget = (name, seen, batch) => json("DELETE", EXAMPLES, { query: { class: name, batch, if_version: seen } });
export const restore = (name, seen, batch) => json("POST", `${EXAMPLES}/restore`, { query: { class: name, batch, if_version: seen } });
export const rename = (name, seen, to) => json("POST", `${EXAMPLES}/rename`, { query: { class: name, to, if_version: seen } });
export const keep = (name, file, channels, quiet) => json("POST", EXAMPLES, { body: file, query: { class: name, file: file.name, channels }, quiet });
export const setChannels = (name, seen, photo, channels) => json("POST", `${EXAMPLES}/${photo}/channels`, { query: { class: name, channels, if_version: seen } });

export const example = (name, photo, version, quiet) => json("GET", `${EXAMPLES}/${photo}`, { query: { class: name, version }, quiet });
export const label = (name, { photo, version }, labelling, quiet) =>
  json("PUT", `${EXAMPLES}/${photo}`, { json: labelling, query: { class: name, if_version: version }, quiet });
export const forgetPhoto = (name, { photo, version }) => json("DELETE", `${EXAMPLES}/${photo}`, { query: { class: name, if_version: version } });
export const exampleFile = (name, photo, quiet) => blob("GET", `${EXAMPLES}/${photo}/image`, { query: { class: name }, quiet });
/** An upright JPEG, of the whole photo or of `box`: `[x, y, width, height]`. */
export const examplePicture = (name, photo, side, { box, channels } = {}) =>
  blob("GET", `${EXAMPLES}/${photo}/image`, { query: { class: name, max_side: side, box, channels }, quiet: true });

/** `clicks` are `{x, y, on}`. */
export function prompt(name, photo, { box, clicks }, quiet) {
  const points = (on) => clicks.filter((click) => click.on === on).map(({ x, y }) => [x, y]);
  return json("POST", `${EXAMPLES}/${photo}/prompt`, { json: { box, point: points(true), not_point: points(false) }, query: { class: name }, quiet });
}

/** With `stages`: the milliseconds that the server spent on each, as `[name, milliseconds]`. */
async function timed(path, file, query, quiet) {
  const start = performance.now();
  const response = await send("POST", path, { ...about(file, query), quiet });
  const timings = response.headers.get("Server-Timing") ?? "";
  const stages = [...timings.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, name, time]) => [name, Number(time)]);
  return { ...(await response.json().catch(cutOff)), stages, milliseconds: performance.now() - start };
}

export async function classFile(id, release) {
  // A server without keys gives it only for the admin token.
  const response = await send("GET", `v1/classes/${id}/file`, { query: { release }, kind: secretFor("key") === null ? "token" : "key" });
  const [, encoded, plain] = response.headers.get("Content-Disposition").match(/''(.+)|"(.+)"/);
  return new File([await response.blob()], plain ?? decodeURIComponent(encoded));
}

/** Empty `fields` are left to their defaults, and a list repeats its field. */
export async function submit({ dataset, inspect, preview, ...fields }) {
  await send("GET", JOBS, { query: { last: 1 } }); // Check the token first, so that a large upload is not sent twice.
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) for (const value of [values].flat()) if (value) body.append(name, value);
  if (dataset) body.append("dataset", dataset); // Under another name, it would no longer be tied to its file.
  return json("POST", JOBS, { body, query: { inspect, preview }, seconds: 0 });
}
