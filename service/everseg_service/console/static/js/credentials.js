// The admin token and the API key. They are asked for when needed, and last as long as the tab.

import { ask } from "./dialog.js";
import { byId, h } from "./dom.js";
import { Problem, settle } from "./notices.js";

const KINDS = {
  token: {
    label: "Admin token",
    help: "Changes need the admin token. If none was set, the server printed one when it started.",
  },
  key: { label: "API key", help: "This server answers only to an API key, or to its admin token." },
};

const stored = (kind) => sessionStorage.getItem(`everseg-${kind}`);
const asking = {};

export const signedIn = () => Object.keys(KINDS).some((kind) => stored(kind) !== null);

export const secretFor = (kind) => stored(kind) ?? stored("token");


/** `isToken()` and `isKey()` try what was typed on the server. */
export async function signIn(isToken, isKey) {
  const help = "With the admin token to change things, or with an API key to try photos.";
  for (let wrong = false; ; wrong = true) {
    const secret = await askForSecret("Admin token or API key", help, wrong);
    if (secret === null) return;
    for (const [kind, isAccepted] of [["token", isToken], ["key", isKey]]) {
      keep(kind, secret);
      if (await isAccepted()) return;
      keep(kind, null);
    }
  }
}
export function signOut() {
  for (const kind of Object.keys(KINDS)) keep(kind, null);
}

/** After `refused` got a 401. Calls that fail together share one question. */
export async function renew(kind, refused) {
  if (secretFor(kind) !== refused) return;
  await (asking[kind] ??= askFor(kind).finally(() => delete asking[kind]));
}

async function askFor(kind) {
  const { label, help } = KINDS[kind];
  const wrong = stored(kind) !== null;
  keep(kind, null);
  const secret = await askForSecret(label, help, wrong);
  if (secret === null) throw new Problem(`${label} needed: the server did nothing without it.`, "unauthorized");
  keep(kind, secret);
}

async function askForSecret(label, help, wrong) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const given = await ask("Sign in", "Continue",
    h("p", {}, help),
    h("label", {}, label, input),
    wrong && h("p", { class: "bad", role: "alert" }, "The server did not accept that one."));
  if (given) settle("unauthorized");
  return given ? input.value.trim() : null;
}

function keep(kind, secret) {
  if (secret === null) sessionStorage.removeItem(`everseg-${kind}`);
  else sessionStorage.setItem(`everseg-${kind}`, secret);
  showState();
}

function showState() {
  byId("sign-in").textContent = signedIn() ? "Sign out" : "Sign in";
}

showState();
