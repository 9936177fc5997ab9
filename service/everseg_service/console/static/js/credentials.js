// The admin token and the API key. They are asked for when needed, and last as long as the tab.

import { ask } from "./dialog.js";
import { byId, h } from "./dom.js";
import { Problem } from "./notices.js";

const KINDS = {
  token: {
    label: "Admin token",
    help: "Changes need the admin token. If none was set, the server printed one when it started.",
  },
  key: { label: "API key", help: "This server answers only to an API key, or to its admin token." },
};

const stored = (kind) => sessionStorage.getItem(`everseg-${kind}`);
const asking = {};

export const signedIn = () => stored("token") !== null;

export const secretFor = (kind) => stored(kind) ?? stored("token");

export function signOut() {
  for (const kind of Object.keys(KINDS)) sessionStorage.removeItem(`everseg-${kind}`);
  showState();
}

/** After `refused` got a 401. Calls that fail together share one question. */
export async function renew(kind, refused) {
  if (secretFor(kind) !== refused) return;
  await (asking[kind] ??= askFor(kind).finally(() => delete asking[kind]));
}

async function askFor(kind) {
  const { label, help } = KINDS[kind];
  const wrong = stored(kind) !== null;
  sessionStorage.removeItem(`everseg-${kind}`);
  showState();
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const given = await ask("Sign in", "Continue",
    h("p", {}, help),
    h("label", {}, label, input),
    wrong && h("p", { class: "bad", role: "alert" }, "The server did not accept that one."));
  if (!given) throw new Problem(`${label} needed: the server did nothing without it.`, "unauthorized");
  sessionStorage.setItem(`everseg-${kind}`, input.value.trim());
  showState();
}

function showState() {
  byId("sign-in").textContent = signedIn() ? "Sign out" : "Sign in";
}

showState();
