// Noticing what others do and a server that comes back, and sending what waits in the outbox.

import { pause } from "../server/http.js";
import { refreshListing, refreshSets } from "./examples.js";
import { refreshRegistry } from "./registry.js";
import { flush } from "./sending.js";
import { store, update } from "./store.js";

const SECONDS = 3;

export async function poll(quiet = true) {
  await refreshRegistry(quiet).catch(({ code }) => update({ connection: code === "unauthorized" ? "refused" : "lost" }));
  if (store.hasToken && store.connection === "ok") {
    const open = { "#teach": store.className, "#review": store.reviewName }[location.hash];
    await Promise.allSettled([open && refreshListing(open, true), ["#teach", "#review"].includes(location.hash) && refreshSets()]);
  }
  update({ polls: store.polls + 1 });
}

/** Only the first round may ask for an API key. */
export async function keepPolling() {
  for (let isFirst = true; ; isFirst = false) {
    flush({ quiet: true, again: true });
    if (isFirst || !document.hidden) await poll(!isFirst);
    await pause(SECONDS);
  }
}

addEventListener("online", () => poll().then(() => flush({ quiet: true, again: true })));
