// A change is made only to the release that the user was shown. Otherwise the question comes again.

import { askUntilDone } from "./dialog.js";
import { h } from "./dom.js";
import { nameKey, named } from "./format.js";
import { notify } from "./notices.js";
import { Problem } from "./problem.js";
import * as api from "./server/api.js";
import { refreshRegistry } from "./state/registry.js";
import { findClass, identity, newest, releaseInfo, store } from "./state/store.js";

let isAsking = false;

/**
 * `question()` gives `[title, action, ...body]` for the store as it is, and `act(seen)` makes the change.
 * Resolves to what `act` gave, or to null if the user declined.
 */
export async function confirmChange(question, act) {
  if (isAsking) return null; // The button was pressed again before its dialog came.
  isAsking = true;
  return askUntilCurrent(question, act).finally(() => (isAsking = false));
}

async function askUntilCurrent(question, act) {
  for (let before = newest(); ; ) {
    await refreshRegistry();
    const seen = newest();
    const [title, action, ...body] = await question();
    const news = identity(seen) !== identity(before) && h("p", { class: "note" }, `Someone changed things meanwhile. Release ${seen.release}: ${seen.change}.`);
    before = seen;
    let made = null;
    const isConfirmed = await askUntilDone(title, action, [news, body], async () => {
      await refreshRegistry();
      if (identity(newest()) !== identity(seen)) return;
      made = await act(seen.release).catch((error) => (error.code?.startsWith("stale_") ? null : Promise.reject(error)));
    });
    if (made) await refreshRegistry(true).catch(() => {}); // The change succeeded, even if this refresh fails.
    if (made || !isConfirmed) return made;
  }
}

/** Returns a getter for the class in the newest release, which follows renames. */
export function tracked(name) {
  const [first, seen] = [findClass(name), newest()];
  return () => {
    const isSameRegistry = identity(releaseInfo(seen.release)) === identity(seen);
    const entry = isSameRegistry && first ? store.classes.find(({ id }) => id === first.id) : findClass(name);
    if (!entry) throw new Problem(`Release ${newest().release} has no class “${name}”, so nothing was changed.`);
    return entry;
  };
}

/** Tell the user the result of a change. */
export function told(change, text = change && `Release ${change.release}: ${change.change}.`) {
  if (!change) return;
  const { changed, release } = change;
  if (!changed) notify("That is how it was already.");
  else if (!isHeldBack(release)) notify(text);
  else notify([text, " ", heldBack(release)], { label: "Move it", run: () => pointAlias(release) }, () => isHeldBack(release) && newest().release <= release);
}

export const isHeldBack = (release) => store.follows !== null && store.live < release;

export const heldBack = (release) =>
  ["Answers have not changed: this server follows the alias ", h("strong", {}, named(store.follows)), `, which must move to release ${release} first.`];

export async function pointAlias(number) {
  const name = h("input", { value: store.follows ?? store.aliases[0]?.name ?? "production", required: true, maxlength: 64 });
  let shown = store.aliases;
  const placeOf = (alias) => shown.find((one) => nameKey(one.name) === nameKey(alias))?.release ?? 0;
  const question = () => {
    const news = store.aliases.filter((alias) => alias.release !== placeOf(alias.name)).map((alias) =>
      h("p", { class: "note" }, "Someone moved ", h("strong", {}, named(alias.name)), ` to release ${alias.release} meanwhile.`));
    shown = store.aliases;
    return [`Point an alias at release ${number}`, "Move", news, h("label", {}, "Alias", name),
      shown.map((alias) => h("p", {}, named(alias.name), ` is at release ${alias.release}.`)),
      h("p", { class: "faint" }, "Servers that follow it move at once.")];
  };
  const moved = await confirmChange(question, () => api.moveAlias(name.value.trim(), number, placeOf(name.value)));
  if (moved) notify([named(moved.name), ` is at release ${number}.`]);
}
