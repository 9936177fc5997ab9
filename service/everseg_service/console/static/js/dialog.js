// A question that must be answered before anything else is done.

import { h } from "./dom.js";

/** Resolves to whether the user chose `action`. */
export function ask(title, action, ...body) {
  const dialog = h("dialog", { "aria-label": action },
    h("form", { method: "dialog" },
      h("h2", {}, title),
      body,
      h("div", { class: "row" },
        h("button", { type: "button", class: "end", onclick: () => dialog.close() }, "Cancel"),
        h("button", { class: "primary", value: "yes" }, action))));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
