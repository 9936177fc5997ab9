// Messages at the foot of the page. Whatever a handler throws ends up here.

import { byId, h } from "./dom.js";
import { Problem, isPassing, plainWords } from "./problem.js";
import { subscribe } from "./state/store.js";

/** By element: `{code, holds}`. */
const shown = new Map();

/** `action` is `{label, run}`. With `holds`, the notice stays while `holds()` is true. */
export function notify(message, action, holds) {
  const notice = show("status", message, action, { holds });
  if (!holds) setTimeout(() => close(notice), action ? 12_000 : 6_000);
}

/** An error stays until it is dismissed, its cause is gone, or the user moves on. */
export function complain(error, action) {
  const message = plainWords(error);
  for (const old of shown.keys()) if (old.firstChild.textContent === message) close(old);
  show("alert", message, action, { code: error.code ?? "error", holds: error.holds });
}

/** A file's error survives a change of page, because nothing else records that the file was left out. */
export function complainOf(file, error, retry) {
  const action = retry && isPassing(error) && { label: "Try again", run: retry };
  complain(new Problem(`${file.name}: ${plainWords(error)}`, "file"), action);
}

/** Close each error for which `isOver(code)` is true. */
export function settle(isOver) {
  for (const [notice, { code }] of shown) if (code && isOver(code)) close(notice);
}

function show(role, message, action, cause) {
  const notice = h("div", { class: "notice", role },
    h("p", {}, message),
    action && h("button", { class: "quiet", onclick: () => (close(notice), action.run()) }, action.label),
    h("button", { class: "quiet", onclick: () => close(notice) }, "Dismiss"));
  shown.set(notice, cause);
  byId("notices").append(notice);
  return notice;
}

function close(notice) {
  shown.delete(notice);
  notice.remove();
}

function recheck() {
  for (const [notice, { holds }] of shown) if (holds && !holds()) close(notice);
}

subscribe(recheck);
addEventListener("input", recheck);
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Problem) event.preventDefault();
  complain(event.reason);
});
