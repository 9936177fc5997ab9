// The bar at the top: what the server answers from, what is not saved yet, and signing in.

import { ask } from "./dialog.js";
import { byId, h, redraw, say } from "./dom.js";
import { count, named } from "./format.js";
import { plainWords } from "./problem.js";
import { signIn, signOut } from "./server/credentials.js";
import { forgetShown, photoKey } from "./state/examples.js";
import { discard } from "./state/outbox.js";
import { flush } from "./state/sending.js";
import { store } from "./state/store.js";

const TROUBLES = { opening: "", lost: "No connection", refused: "Signed out" };

const isSignedIn = () => store.hasToken || store.hasKey;

const isUpload = ({ change }) => change.type === "keep" || Boolean(change.isAddition);

const counted = (edits) => [...Map.groupBy(edits, isUpload)].map(([are, { length }]) => count(length, are ? "photo" : "edit")).join(" and ");

export function renderHeader() {
  const { connection, live, follows, classes, edits, troubles } = store;
  redraw(byId("live"), [connection, live, follows, classes], () => TROUBLES[connection] ?? [
    `Release ${live}`,
    h("span", {}, " · ", follows ? ["follows ", named(follows)] : count(classes.length, "class", "classes")),
  ]);
  byId("live").classList.toggle("bad", connection !== "ok");
  byId("unsaved").hidden = !edits.some((edit) => troubles.has(photoKey(edit)));
  say(byId("unsaved"), `${counted(edits)} not saved`);
  say(byId("sign-in"), isSignedIn() ? "Sign out" : "Sign in");
}

async function showUnsaved() {
  const groups = Map.groupBy(store.edits, (edit) => (isUpload(edit) ? edit.name : photoKey(edit)));
  const rows = [...groups.values()].map((edits) => {
    const [{ name }] = edits;
    const file = isUpload(edits[0]) && edits.length > 1 ? `${edits[0].file} and ${edits.length - 1} more` : edits[0].file;
    const trouble = edits.map((edit) => store.troubles.get(photoKey(edit))).find(Boolean);
    const onclick = async () => {
      if (!(await ask("Discard this work?", "Discard", h("p", {}, named(file), `: ${counted(edits)} will not be saved.`)))) return;
      await discard(edits);
      row.remove();
    };
    const row = h("li", {},
      h("p", { class: "row" }, h("strong", {}, named(file)), named(name), h("button", { type: "button", class: "quiet bad end", onclick }, "Discard")),
      h("p", { class: "faint" }, trouble ? plainWords(trouble) : "On its way."));
    return row;
  });
  const help = h("p", {}, "This browser keeps them, through a reload too, and sends them as soon as it can.");
  if (await ask("Not saved yet", "Try now", help, h("ul", { class: "column" }, rows))) await flush();
}

byId("unsaved").addEventListener("click", showUnsaved);
byId("sign-in").addEventListener("click", async () => {
  if (!isSignedIn()) return signIn();
  const warning = h("p", {}, `Not saved yet: ${counted(store.edits)}. That work waits in this browser until someone signs in with the admin token.`);
  if (store.edits.length && !(await ask("Sign out now?", "Sign out", warning))) return;
  signOut();
  forgetShown();
});
for (const button of document.querySelectorAll("[data-signs-in]")) button.addEventListener("click", signIn);
