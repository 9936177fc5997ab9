// Messages at the foot of the page. Whatever a handler throws ends up here.

import { byId, h } from "./dom.js";

/** A failure whose message is written for the user. */
export class Problem extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

export const plainWords = (error) =>
  error instanceof Problem ? error.message : `Something went wrong in the browser: ${error.message}`;

export function notify(message, action) {
  const notice = show("status", message, action);
  setTimeout(() => notice.remove(), action ? 12_000 : 6_000);
}

/** An error stays until it is dismissed, its cause is gone, or the user moves on. */
export function complain(error) {
  const message = plainWords(error);
  for (const old of [...byId("notices").children]) {
    if (old.firstChild.textContent === message) old.remove();
  }
  show("alert", message).dataset.code = error.code ?? "";
}

/** The errors with these codes no longer hold. */
export function settle(...codes) {
  for (const notice of alerts()) if (codes.includes(notice.dataset.code)) notice.remove();
}

/** But for those about files, which are the only record of what was left out. */
export function settleAll() {
  for (const notice of alerts()) if (notice.dataset.code !== "file") notice.remove();
}

export const complainOf = (file, error) => complain(new Problem(`${file.name}: ${plainWords(error)}`, "file"));

const alerts = () => [...byId("notices").querySelectorAll('[role="alert"]')];
function show(role, message, action) {
  const close = () => notice.remove();
  const notice = h("div", { class: "notice", role },
    h("p", {}, message),
    action && h("button", { class: "quiet", onclick: () => (close(), action.run()) }, action.label),
    h("button", { class: "quiet", onclick: close }, "Dismiss"));
  byId("notices").append(notice);
  return notice;
}

addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Problem) event.preventDefault();
  complain(event.reason);
});
