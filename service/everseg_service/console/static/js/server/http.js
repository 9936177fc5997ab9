// One request. Whatever goes wrong becomes a `Problem`, in words for the user.

import { Problem, checkReadable } from "../problem.js";
import { sentence } from "./wording.js";

const PATIENCE_SECONDS = 120;
const PROBE_SECONDS = 10;

export async function request(method, path, secret, { query = {}, body, json, seconds = PATIENCE_SECONDS } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  let isWaiting = true;
  const response = await fetch(`${path}?${new URLSearchParams(given)}`, {
    method,
    body: json ? JSON.stringify(json) : body,
    headers: { ...(json && { "Content-Type": "application/json" }), ...(secret !== null && { Authorization: bearer(secret) }) },
    signal: seconds ? patience(method, seconds, () => isWaiting) : null,
  }).catch(async () => {
    // A file that cannot be read fails just as a server that is down does.
    for (const part of body instanceof FormData ? body.values() : [body]) if (part instanceof Blob) await checkReadable(part);
    throw unreachable();
  }).finally(() => (isWaiting = false));
  if (response.ok) return response;
  // A proxy's own answer is not JSON.
  const fallback = response.status === 413 ? { error: "that is too large for the server", code: "too_large" } : {};
  const { error, code = "unavailable" } = await response.json().catch(() => fallback);
  throw new Problem(sentence(error ?? `the server answered with status ${response.status}`), code);
}

/** A read times out after these seconds. Any other request may be slow, so it waits as long as the server is alive. */
function patience(method, seconds, isWaiting) {
  if (method === "GET") return AbortSignal.timeout(1000 * seconds);
  const hangUp = new AbortController();
  const check = async () => {
    const isAlive = isWaiting() && (await request("GET", "healthz", null, { seconds: PROBE_SECONDS }).catch(() => false));
    if (isAlive) setTimeout(check, 1000 * seconds);
    else if (isWaiting()) hangUp.abort();
  };
  setTimeout(check, 1000 * seconds);
  return hangUp.signal;
}

export const unreachable = () => new Problem("The server does not answer. Is it still running?", "unreachable");

// A header holds bytes, one to a character.
const bearer = (secret) => `Bearer ${String.fromCharCode(...new TextEncoder().encode(secret))}`;

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
