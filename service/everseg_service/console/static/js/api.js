// The server's routes.

import { renew, secretFor } from "./credentials.js";
import { Problem, settle } from "./notices.js";

const RETRIES = 3;
const PATIENCE_SECONDS = 120;
const EXAMPLES = "v1/admin/examples";
// The server's messages name options as the command line has them.
const CONTROLS = {
  "--add --replace": "“Keep the photos” and “Replace”",
  "--class": "“Unnamed masks show”",
  "--format": "“Format”",
  "--layer": "“Layer”",
  "--masks-from-boxes": "“Turn boxes into masks”",
  "--skip-bad": "“Skip faulty files”",
  "--split": "“Split”",
  "--replace": "“Replace”",
  "--add": "“Keep the photos”",
};

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

/** A `quiet` request, which the user did not ask for, never raises the question for a secret. */
async function send(method, path, { query = {}, body, json, quiet = false, seconds = PATIENCE_SECONDS } = {}) {
  const kind = path.startsWith("v1/admin/") ? "token" : "key";
  const given = (query instanceof URLSearchParams ? [...query] : Object.entries(query)).filter(([, value]) => value != null);
  for (let retries = 0; ; ) {
    const secret = secretFor(kind);
    const response = await fetch(`${path}?${new URLSearchParams(given)}`, {
      method,
      body: json ? JSON.stringify(json) : body,
      headers: { ...(json && { "Content-Type": "application/json" }), ...(secret !== null && { Authorization: bearer(secret) }) },
      signal: seconds ? AbortSignal.timeout(1000 * seconds) : null,
    }).catch(() => {
      throw new Problem("The server does not answer. Is it still running?", "unreachable");
    });
    if (response.ok) {
      settle("unreachable", "unavailable");
      return response;
    }
    const { error, code = "unavailable" } = await response.json().catch(() => ({}));
    if (response.status === 401 && !quiet) await renew(kind, secret);
    else if (code === "overloaded" && retries++ < RETRIES) await pause(retries);
    else throw new Problem(sentence(error ?? `the server answered with status ${response.status}`), code);
  }
}

// A header holds bytes, one to a character.
const bearer = (secret) => `Bearer ${String.fromCharCode(...new TextEncoder().encode(secret))}`;

/** The server's messages start in lower case, unless with a file's name, which must stay as it is. */
export const sentence = (text) =>
  text
    .replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(", or replace=true", "")
    .replace(new RegExp(Object.keys(CONTROLS).join("|"), "g"), (flag) => CONTROLS[flag]);

/** Whether the same request may work later. */
export const isPassing = ({ code }) => ["unreachable", "unavailable", "overloaded", "storage_unavailable", "unauthorized"].includes(code);

const json = async (...request) => (await send(...request)).json();

export const health = () => json("GET", "healthz", { seconds: 10 });
export const classes = (release, quiet) => json("GET", "v1/classes", { query: { release }, quiet });
export const releases = (last, quiet) => json("GET", "v1/releases", { query: { last }, quiet });
export const aliases = (quiet) => json("GET", "v1/aliases", { quiet });

export const tags = (body, query) => json("POST", "v1/tags", { body, query });
export const appraise = (body, name) => json("POST", "v1/suggest", { body, query: { class: name } });
export const segment = (body, query) => timed("v1/segment", body, query);
export const instances = (body, query) => timed("v1/instances", body, query);

/** `clicks` are `{x, y, on}`. */
export function prompt(body, box, clicks) {
  const query = new URLSearchParams(clicks.map(({ x, y, on }) => [on ? "point" : "not_point", `${x},${y}`]));
  if (box) query.set("box", box.join(","));
  return json("POST", "v1/prompt", { body, query });
}

// Each change takes the release that the user saw.
export const register = (body, replace, seen) => json("POST", "v1/admin/classes", { body, query: { replace, if_release: seen } });
export const set = (id, settings, seen) => json("PATCH", `v1/admin/classes/${id}`, { json: settings, query: { if_release: seen } });
export const remove = (id, seen) => json("DELETE", `v1/admin/classes/${id}`, { query: { if_release: seen } });
export const rollback = (release, seen) => json("POST", "v1/admin/rollback", { json: { release }, query: { if_release: seen } });
export const moveAlias = (name, release, previous) =>
  json("PUT", `v1/admin/aliases/${encodeURIComponent(name)}`, { json: { release, if_previous: previous } });

export const checkToken = (quiet) => send("GET", "v1/admin/jobs", { query: { last: 1 }, quiet });
export const job = (id) => json("GET", `v1/admin/jobs/${id}`, { quiet: true, seconds: 20 });
export const cancel = (id) => json("DELETE", `v1/admin/jobs/${id}`);

export const exampleSets = () => json("GET", EXAMPLES, { quiet: true });
export const examples = (name, quiet) => json("GET", EXAMPLES, { query: { class: name }, quiet });
export const forget = (name, seen, batch) => json("DELETE", EXAMPLES, { query: { class: name, batch, if_version: seen } });
export const keep = (name, file) => json("POST", EXAMPLES, { body: file, query: { class: name, file: file.name } });
export const example = (name, photo) => json("GET", `${EXAMPLES}/${photo}`, { query: { class: name } });
export const label = (name, { photo, version }, labelling) =>
  json("PUT", `${EXAMPLES}/${photo}`, { json: labelling, query: { class: name, if_version: version } });
export const drop = (name, { photo, version }) => json("DELETE", `${EXAMPLES}/${photo}`, { query: { class: name, if_version: version } });
/** Without `side`, the file as it came. */
export const exportExamples = async (name) => (await send("GET", `${EXAMPLES}/export`, { query: { class: name }, seconds: 0 })).blob();
export const exampleImage = async (name, photo, side) =>
  (await send("GET", `${EXAMPLES}/${photo}/image`, { query: { class: name, max_side: side } })).blob();

/** With `stages`: the milliseconds that the server spent on each, as `[name, milliseconds]`. */
async function timed(path, body, query) {
  const start = performance.now();
  const response = await send("POST", path, { body, query });
  const timings = response.headers.get("Server-Timing") ?? "";
  const stages = [...timings.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, name, time]) => [name, Number(time)]);
  return { ...(await response.json()), stages, milliseconds: performance.now() - start };
}

/** The photo as the server decodes it: an overlay for which no head ran. */
export async function decoded(body) {
  return (await send("POST", "v1/segment", { body, query: { format: "overlay", max_heads: 0, detail: "low" } })).blob();
}

export async function classFile(id, release) {
  const response = await send("GET", `v1/classes/${id}/file`, { query: { release } });
  const [, encoded, plain] = response.headers.get("Content-Disposition").match(/''(.+)|"(.+)"/);
  return new File([await response.blob()], plain ?? decodeURIComponent(encoded));
}

/** Empty `fields` are left to their defaults, and a list repeats its field. */
export async function submit({ dataset, inspect, ...fields }) {
  await checkToken(); // Or a large upload would be sent twice.
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) for (const value of [values].flat()) if (value) body.append(name, value);
  if (dataset) body.append("dataset", dataset, "dataset.zip");
  return json("POST", "v1/admin/jobs", { body, query: { inspect }, seconds: 0 });
}
