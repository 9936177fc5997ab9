// The bar at the top: what the server answers from, what is not saved yet, and signing in.

import { ask } from "./dialog.js";
import { byId, h, redraw, say } from "./dom.js";
import { count, named } from "./format.js";
import { plainWords } from "./problem.js";
import { signIn, signOut } from "./server/credentials.js";
import { forgetShown, photoKey } from "./state/examples.js";
import { discard, flush } from "./state/outbox.js";
import { store } from "./state/store.js";

const TROUBLES = { opening: "", lost: "No connection", refused: "Signed out" };

const isSignedIn = () => store.hasToken || store.hasKey;

export function renderHeader() {
  const { connection, live, follows, classes, edits, troubles } = store;
  redraw(byId("live"), [connection, live, follows, classes], () => TROUBLES[connection] ?? [
    `Release ${live}`,
    h("span", {}, " · ", follows ? ["follows ", named(follows)] : count(classes.length, "class", "classes")),
  ]);
  byId("live").classList.toggle("bad", connection !== "ok");
  byId("unsaved").hidden = !edits.some((edit) => troubles.has(photoKey(edit)));
  say(byId("unsaved"), `${count(edits.length, "edit")} not saved`);
  say(byId("sign-in"), isSignedIn() ? "Sign out" : "Sign in");
}

async function showUnsaved() {
  const rows = [...Map.groupBy(store.edits, photoKey)].map(([key, edits]) => {
    const [{ file, name }] = edits;
    const onclick = async () => {
      if (!(await ask("Discard these edits?", "Discard", h("p", {}, `${count(edits.length, "edit")} of `, named(file), " will be lost.")))) return;
      await discard(key);
      row.remove();
    };
    const row = h("li", {},
      h("p", { class: "row" }, h("strong", {}, named(file)), named(name), h("button", { type: "button", class: "quiet bad end", onclick }, "Discard")),
      h("p", { class: "faint" }, store.troubles.has(key) ? plainWords(store.troubles.get(key)) : "On its way."));
    return row;
  });
  const help = h("p", {}, "This browser keeps them, through a reload too, and sends them as soon as it can.");
  if (await ask("Not saved yet", "Try now", help, h("ul", { class: "column" }, rows))) await flush();
}

byId("unsaved").addEventListener("click", showUnsaved);
byId("sign-in").addEventListener("click", () => {
  if (!isSignedIn()) return signIn();
  signOut();
  forgetShown();
});
for (const button of document.querySelectorAll("[data-signs-in]")) button.addEventListener("click", signIn);
