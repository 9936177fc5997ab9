// Asking for a class's name.

import { askUntilDone } from "./dialog.js";
import { h } from "./dom.js";
import { isPassing } from "./problem.js";
import { refreshListing } from "./state/examples.js";

/** Ignore a temporary error: during an outage, work waits in the outbox. */
export const unlessPassing = (error) => isPassing(error) || Promise.reject(error);

/** Resolves to a name that both the server and `check(name)` accept, or to false. */
export async function askForName(title, check, help, value) {
  const input = h("input", { value, required: true, maxlength: 200, dir: "auto", list: "class-names" });
  const act = async () => {
    await refreshListing(input.value).catch(unlessPassing);
    check(input.value.trim());
  };
  const asked = askUntilDone(title, "Continue", [h("label", {}, "Name", input), help && h("p", { class: "faint" }, help)], act);
  input.select();
  return (await asked) && input.value.trim();
}
