// The server's routes.

import { renew, secretFor } from "./credentials.js";
import { Problem } from "./notices.js";

const RETRIES = 3;

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

async function send(method, path, { query = {}, body, headers = {} } = {}) {
  const kind = path.startsWith("v1/admin/") ? "token" : "key";
  for (let retries = 0; ; ) {
    const secret = secretFor(kind);
    const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
      method,
      body,
      headers: secret === null ? headers : { ...headers, Authorization: bearer(secret) },
    }).catch(() => {
      throw new Problem("The server cannot be reached. Is it still running?", "unreachable");
    });
    if (response.ok) return response;
    const { error, code } = await response.json().catch(() => ({}));
    if (response.status === 401) await renew(kind, secret);
    else if (code === "overloaded" && retries++ < RETRIES) await pause(retries);
    else throw new Problem(sentence(error ?? `the server answered with status ${response.status}`), code);
  }
}

// A header holds bytes, one to a character.
const bearer = (secret) => `Bearer ${String.fromCharCode(...new TextEncoder().encode(secret))}`;

/** The server's messages start in lower case, unless with a file's name, which must stay as it is. */
export const sentence = (text) => text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));

const json = async (...request) => (await send(...request)).json();

export const health = () => json("GET", "healthz");
export const classes = (query) => json("GET", "v1/classes", { query });
export const releases = (last) => json("GET", "v1/releases", { query: { last } });
export const tags = (body, query) => json("POST", "v1/tags", { body, query });
export const register = (body, replace) => json("POST", "v1/admin/classes", { body, query: { replace } });
export const remove = (id) => json("DELETE", `v1/admin/classes/${id}`);
export const checkToken = () => send("GET", "v1/admin/jobs", { query: { last: 1 } });
export const job = (id) => json("GET", `v1/admin/jobs/${id}`);
export const cancel = (id) => json("DELETE", `v1/admin/jobs/${id}`);

export const rollback = (release) =>
  json("POST", "v1/admin/rollback", {
    body: JSON.stringify({ release }),
    headers: { "Content-Type": "application/json" },
  });

/** With `stages`: the milliseconds that the server spent on each, as `[name, milliseconds]`. */
export async function segment(body, query) {
  const response = await send("POST", "v1/segment", { body, query });
  const timings = response.headers.get("Server-Timing") ?? "";
  const stages = [...timings.matchAll(/(\w+);dur=([\d.]+)/g)].map(([, name, time]) => [name, Number(time)]);
  return { ...(await response.json()), stages };
}

/** The photo as the server decodes it: an overlay for which no head ran. */
export async function decoded(body) {
  return (await send("POST", "v1/segment", { body, query: { format: "overlay", max_heads: 0 } })).blob();
}

export async function classFile(id, release) {
  const response = await send("GET", `v1/classes/${id}/file`, { query: { release } });
  const [, encoded, plain] = response.headers.get("Content-Disposition").match(/''(.+)|"(.+)"/);
  return new File([await response.blob()], plain ?? decodeURIComponent(encoded));
}

/** Empty `fields` are left to their defaults. */
export async function submit(dataset, fields) {
  await checkToken(); // Or a large upload would be sent twice.
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) body.append(name, value);
  body.append("dataset", dataset, "dataset.zip");
  return json("POST", "v1/admin/jobs", { body });
}
