// Building elements. Strings only ever become text nodes, so a name can never be markup.

export const byId = (id) => document.getElementById(id);

/** `on…` properties are listeners, `--…` are CSS variables, and the rest are attributes. */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Replace the children. Focus moves on to the new element with the same `data-key`. */
export function fill(parent, ...children) {
  const refocus = focusKeeper(parent);
  parent.replaceChildren(...present(children));
  refocus();
}

/** Returns a function that restores lost focus to the replacement of the element that is focused now. */
export function focusKeeper(parent) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const isLost = () => key && document.activeElement === document.body;
  return () => isLost() && parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function download(blob, name) {
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

const drawnFrom = new WeakMap();

/** `fill`, unless the `inputs` are those of last time. So a list that is open, or a press under way, is left alone. */
export function redraw(parent, inputs, build) {
  const before = drawnFrom.get(parent);
  if (before?.length === inputs.length && inputs.every((input, index) => input === before[index])) return;
  drawnFrom.set(parent, inputs);
  fill(parent, build());
}

/** By id, whether each element is shown. */
export function showOnly(visible) {
  for (const [id, isShown] of Object.entries(visible)) byId(id).hidden = !isShown;
}

/** Set the text only if it differs, so that a screen reader does not repeat it. */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Lay an element over the part `view` of a photo's frame. */
export function place(element, { left, top, right, bottom }, { width, height }) {
  const shares = { left: left / width, top: top / height, width: (right - left) / width, height: (bottom - top) / height };
  for (const [side, share] of Object.entries(shares)) element.style[side] = `${100 * share}%`;
}
