// Which of a file's channels the networks see. `info` is what the server says of a file, and a choice is a list of numbers.

import { askUntilDone } from "./dialog.js";
import { fill, h } from "./dom.js";
import { nameKey, named } from "./format.js";
import { Problem, plainWords } from "./problem.js";
import * as api from "./server/api.js";

const PLACES = ["First channel", "Second channel", "Third channel"];
const PREVIEW_SIDE = 640;

export const channelName = ({ number, name }) => name ?? String(number);

/** A file's pages and channels, if they are unusual, such as "page 1 of 5 · channels DAPI, GFP". */
export function factsOf({ info, channels: choice }) {
  if (!info) return "";
  const { pages, channels, shown } = info;
  const names = shown.map((number) => channelName(channels[number - 1])).join(", ");
  return [pages > 1 && `page 1 of ${pages}`, (choice || !info.is_plain) && `${shown.length > 1 ? "channels" : "channel"} ${names}`].filter(Boolean).join(" · ");
}

/** The choice that gives the channels on a class's card, if the file has them. Names decide where both have one. */
export function choiceOf(info, learned) {
  const isSame = (one, other) => (one.name && other.name ? nameKey(one.name) === nameKey(other.name) : !info.is_plain && one.number === other.number);
  const numbers = learned.map((one) => info.channels.find((own) => isSame(own, one))?.number);
  return numbers.length > 0 && numbers.every(Boolean) ? numbers : null;
}

/** Resolves to the choice, or to null. `pictureOf(side, choice)` gives a preview, and the dialog stays until `act(choice)` succeeds. */
export async function askForChannels(name, info, pictureOf, note, act = async () => {}) {
  const shown = info.shown.length ? info.shown : [1];
  const selects = PLACES.slice(0, info.channels.length).map((_, place) => h("select", { onchange: showPreview },
    place > 0 && h("option", { value: "" }, "None"),
    info.channels.map(({ number, name: own }) => h("option", { value: number, selected: number === shown[place] }, own ? `${number}: ${own}` : number))));
  const choice = () => [...new Set(selects.map(({ value }) => Number(value)).filter(Boolean))];
  const preview = h("div", { class: "stage channels" });
  let turn = 0;
  async function showPreview() {
    const mine = ++turn;
    const onload = ({ target }) => URL.revokeObjectURL(target.src);
    const content = await pictureOf(PREVIEW_SIDE, choice()).then(
      (blob) => h("img", { src: URL.createObjectURL(blob), alt: "What the networks see", onload }),
      (error) => h("p", { class: "bad" }, plainWords(error)));
    if (mine === turn) fill(preview, content);
  }
  showPreview();
  const body = [h("div", { class: "places" }, selects.map((select, place) => h("label", {}, PLACES[place], select))), preview, note && h("p", { class: "faint" }, note)];
  return (await askUntilDone(["Channels of ", named(name)], "Use these", body, () => act(choice()))) ? choice() : null;
}

/** As `askForChannels`, for a file that the server does not keep. */
export function askAboutFile(file, info) {
  const note = !info.is_plain && "This also applies to your other files with the same channels.";
  return askForChannels(file.name, info, (side, choice) => api.picture(file, side, choice), note);
}

export const unchosen = ({ channels }) => new Problem(`It has ${channels.length} channels, and none was chosen.`, "too_many_channels");
