// The admin token and the API key. They are asked for when needed, and last as long as the tab.

import { askUntilDone } from "../dialog.js";
import { h } from "../dom.js";
import { Problem } from "../problem.js";
import { update } from "../state/store.js";
import { request } from "./http.js";

const KINDS = {
  token: {
    label: "Admin token",
    help: "Changes need the admin token. If none was set, the server printed one when it started.",
    probe: "v1/admin/jobs",
  },
  key: { label: "API key", help: "This server answers only to an API key, or to its admin token.", probe: "v1/releases" },
};

const stored = (kind) => sessionStorage.getItem(`everseg-${kind}`);
let asking = null;

export const secretFor = (kind) => stored(kind) ?? stored("token");

export const signIn = () =>
  askForSecret("Admin token or API key", "With the admin token to change things, or with an API key to try photos.", ["token", "key"]);

export function signOut() {
  for (const kind of Object.keys(KINDS)) keep(kind, null);
}

/** Forget a secret that the server has rejected. */
export function drop(secret) {
  for (const kind of Object.keys(KINDS)) if (stored(kind) === secret) keep(kind, null);
}

/** Calls that fail together share one question. */
export async function obtain(kind) {
  const { label, help } = KINDS[kind];
  while (secretFor(kind) === null) {
    asking ??= askForSecret(label, help, [...new Set(["token", kind])]).finally(() => (asking = null));
    if (!(await asking)) throw missing(kind);
  }
}

export const missing = (kind) => new Problem(`${KINDS[kind].label} needed: the server did nothing without it.`, "unauthorized", () => secretFor(kind) === null);

/** What is typed is tried on the server, as each of `kinds`, before it is kept. */
function askForSecret(label, help, kinds) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  return askUntilDone("Sign in", "Continue", [h("p", {}, help), h("label", {}, label, input)], async () => {
    const secret = input.value.trim();
    for (const kind of kinds) if (await isAccepted(kind, secret)) return keep(kind, secret);
    input.select();
    throw new Problem("The server did not accept that one.");
  });
}

async function isAccepted(kind, secret) {
  const passes = (given) => request("GET", KINDS[kind].probe, given, { query: { last: 1 } })
    .then(() => true, (error) => (error.code === "unauthorized" ? false : Promise.reject(error)));
  // A server without keys accepts any text as a key.
  return (await passes(secret)) && (kind === "token" || !(await passes(null)));
}

function keep(kind, secret) {
  if (secret === null) sessionStorage.removeItem(`everseg-${kind}`);
  else sessionStorage.setItem(`everseg-${kind}`, secret);
  publish();
}

const publish = () => update({ hasToken: stored("token") !== null, hasKey: stored("key") !== null });

publish();
