// What a round's answers lead to: the class's next version, or a confidence setting.

import { h } from "../dom.js";
import { count, named, percent } from "../format.js";
import { storeCut } from "../settings.js";
import { openClass } from "../state/examples.js";
import { preview } from "../teach/learning.js";

const primary = (text, onclick, disabled) => h("button", { class: "primary", "data-key": "outcome", disabled, onclick }, text);

export function nextVersion(name, answers, findsFaults) {
  const onclick = async () => {
    await openClass(name);
    location.hash = "#teach";
    await preview();
  };
  return [h("p", { class: "faint" }, findsFaults && "A No adds a good part, and a Yes helps to set the threshold. ", "Each answered photo is kept on the server with the class's examples. Back withdraws an answer."),
    primary("Preview the next version", onclick, !answers)];
}

export const tuning = (name, cut, kept) => [
  h("p", { class: "note" }, named(name), " was not learned from kept examples, so Yes and No only tune its confidence setting, and your own photos are not kept. ",
    "Fix keeps a photo, to label under Teach. With about twenty, you can learn the class again."),
  kept > 0 && h("p", { class: "faint" }, `The server keeps ${count(kept, "photo")} of it.`),
  primary(cut === null ? `Answer ${count(6, "doubtful photo")} or more` : `Store ${percent(cut)} as its setting`, () => storeCut(name, cut), cut === null),
];

/** `restart` is offered where the class can still be reviewed. */
export const interrupted = (reason, restart) => [h("p", { class: "note" }, reason), restart && primary("Start again", restart)];
