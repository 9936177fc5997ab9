// Files arrive by a picker, a drop or a paste.

import { byId } from "./dom.js";

/** Send the files chosen in the input `id` to `take`. Buttons with `data-picks="id"` open it. */
export function onPick(id, take) {
  const input = byId(id);
  for (const button of document.querySelectorAll(`[data-picks="${id}"]`)) {
    button.addEventListener("click", () => input.click());
  }
  input.addEventListener("change", () => {
    const files = [...input.files];
    input.value = ""; // So that the same file can be chosen again.
    if (files.length) take(files);
  });
}

/** Send the files dropped or pasted anywhere on the page to `take`. */
export function onDropOrPaste(take) {
  const highlight = (on) => document.body.classList.toggle("dragging", on);
  const receive = (event, { files }) => {
    highlight(false);
    if (!files.length) return;
    event.preventDefault();
    take([...files]);
  };
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", () => highlight(false));
  addEventListener("drop", (event) => receive(event, event.dataTransfer));
  addEventListener("paste", (event) => receive(event, event.clipboardData));
}
