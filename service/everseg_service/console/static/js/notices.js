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

/** An error stays until it is dismissed, or until the same one comes again. */
export function complain(error) {
  const message = plainWords(error);
  for (const old of [...byId("notices").children]) {
    if (old.firstChild.textContent === message) old.remove();
  }
  show("alert", message);
}

function show(role, message, action) {
  const close = () => notice.remove();
  const notice = h("div", { class: "notice", role },
    h("p", {}, message),
    action && h("a", { class: "figure", href: action.href, onclick: close }, action.label),
    h("button", { class: "quiet", onclick: close }, "Dismiss"));
  const notices = byId("notices");
  notices.append(notice);
  if (notices.children.length > 4) notices.firstChild.remove();
  return notice;
}

addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Problem) event.preventDefault();
  complain(event.reason);
});
