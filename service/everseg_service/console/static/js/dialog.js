// Modal dialogs.

import { fill, h } from "./dom.js";
import { complain } from "./notices.js";
import { plainWords } from "./problem.js";

/** Resolves to whether the user chose `action`. */
export const ask = (title, action, ...body) => askUntilDone(title, action, body, async () => {});

/** As `ask`, but the dialog stays open until `act()` succeeds, and shows its errors. */
export function askUntilDone(title, action, body, act) {
  const fault = h("div", { class: "fault" });
  const confirm = h("button", { class: "primary" }, action);
  /** Whether the last try succeeded. Closing the dialog does not stop one that is under way. */
  let outcome = Promise.resolve(false);
  const failed = (error) => (dialog.open ? fill(fault, h("p", { class: "bad", role: "alert" }, plainWords(error))) : complain(error));
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    outcome = act().then(() => true, (error) => (failed(error), false));
    if (await outcome) dialog.close();
    confirm.disabled = false;
  }
  const heading = h("h2", {}, title);
  const dialog = h("dialog", { "aria-label": heading.textContent },
    h("form", { onsubmit, oninput: () => fill(fault) },
      heading,
      body,
      fault,
      h("div", { class: "row" }, h("button", { type: "button", class: "end", onclick: () => dialog.close() }, "Cancel"), confirm)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(outcome);
    });
  });
}
