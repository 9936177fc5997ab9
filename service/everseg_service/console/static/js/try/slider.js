// The confidence slider. At rest it stands at the stored setting of a class in the photo.

import { byId, say, showOnly } from "../dom.js";
import { percent } from "../format.js";
import { classesOf } from "../state/registry.js";

const SETTLE_MILLISECONDS = 300;
const DEFAULT_CUT = 0.5;

const slider = byId("try-cut");
/** Null leaves each class its stored setting. */
export let cut = null;
let [pending, isKeyDown, isMoved] = [null, false, false];
/** The setting that it shows at rest, if a class in the photo has one: `{name, value}`. */
let stored = null;
let turn = 0;

export function renderSlider() {
  showOnly({ "try-cut-reset": cut !== null });
  if (isMoved) return;
  slider.value = cut ?? stored?.value ?? DEFAULT_CUT;
  say(byId("try-cut-value"), cut !== null ? percent(cut) : stored ? `as stored: ${percent(stored.value)}` : "as stored");
  slider.title = cut === null && stored ? `The setting of ${stored.name}` : "";
}

/** `answer` is the photo's, under the stored settings. */
export async function showStored({ release, regions, routed = [], counts }) {
  const mine = ++turn;
  const classes = await classesOf(release);
  if (mine !== turn) return;
  const settingOf = (name) => classes.find((entry) => entry.name === name)?.[counts ? "min_instance_confidence" : "min_confidence"];
  stored = [...regions.map(({ label }) => label), ...routed].map((name) => ({ name, value: settingOf(name) })).find(({ value }) => value != null);
  renderSlider();
}

/** A key that is held changes the slider many times a second. `listener` is called once it has come to rest. */
export function onCut(listener) {
  const use = (value) => {
    clearTimeout(pending);
    [cut, isMoved] = [value, false];
    listener();
  };
  const settle = () => {
    clearTimeout(pending);
    pending = setTimeout(() => (isKeyDown ? settle() : use(slider.valueAsNumber)), SETTLE_MILLISECONDS);
  };
  slider.addEventListener("change", settle);
  byId("try-cut-reset").addEventListener("click", () => use(null));
}

slider.addEventListener("input", () => {
  isMoved = true;
  say(byId("try-cut-value"), percent(slider.valueAsNumber));
});
for (const type of ["keydown", "keyup", "blur"]) slider.addEventListener(type, () => (isKeyDown = type === "keydown"));
