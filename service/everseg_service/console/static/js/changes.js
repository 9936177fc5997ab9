// A change is made only to the release that the user was shown. Otherwise the question comes again.

import { catalogue, identity } from "./catalogue.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";

/**
 * `question()` gives `[title, action, ...body]` for the catalogue as it is, and `act(seen)` makes the change.
 * Resolves to what `act` gave, or to null if the user declined.
 */
export async function confirmChange(question, act) {
  for (let again = false; ; again = true) {
    await catalogue.refresh();
    const seen = catalogue.newest;
    const [title, action, ...body] = await question();
    const news = again && h("p", { class: "note" }, `Someone changed things meanwhile. Release ${seen.release}: ${seen.change}.`);
    if (!(await ask(title, action, news, body))) return null;
    await catalogue.refresh();
    if (identity(catalogue.newest) !== identity(seen)) continue;
    try {
      const result = await act(seen.release);
      await catalogue.refresh();
      return result;
    } catch (error) {
      if (!error.code?.startsWith("stale_")) throw error;
    }
  }
}
