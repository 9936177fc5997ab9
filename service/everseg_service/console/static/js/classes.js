// The Classes page: a card for each class, by layer.

import * as api from "./api.js";
import { catalogue } from "./catalogue.js";
import { ask } from "./dialog.js";
import { byId, download, fill, h } from "./dom.js";
import { colour, count, nameKey, named } from "./format.js";
import { onPick } from "./intake.js";
import { qualityMeters } from "./meters.js";
import { notify } from "./notices.js";
import { lesson } from "./teach/lesson.js";

const MOST_SHOWN = 200;

export function render() {
  const filter = nameKey(byId("class-filter").value);
  const matches = catalogue.classes.filter((entry) => nameKey(entry.name).includes(filter));
  const newest = matches.toSorted((a, b) => b.id - a.id).slice(0, MOST_SHOWN);
  const byName = (a, b) => a.name.localeCompare(b.name);
  fill(byId("class-cards"),
    [...Map.groupBy(newest, (entry) => entry.layer)].map(([layer, entries]) => [
      h("h2", { class: "layer" }, h("span", { class: "faint" }, "Layer "), named(layer)),
      h("ul", { class: "cards" }, entries.sort(byName).map(card)),
    ]),
    matches.length > MOST_SHOWN &&
      h("p", { class: "layer faint" }, `These are the newest ${MOST_SHOWN} of ${matches.length}. Filter for others.`),
    !matches.length && catalogue.release &&
      h("p", { class: "drop" }, filter ? "No class has such a name." : h("a", { href: "#teach" }, "Teach the first class")));
}

/** Register class files. */
export async function take(files) {
  for (const file of files) {
    const change = await api.register(file, false).catch(async (error) => {
      if (error.code !== "class_exists") throw error;
      const body = h("p", {}, named(file.name), " holds a class that is already served. It would be its next version.");
      return (await ask("Replace the class?", "Replace", body)) && api.register(file, true);
    });
    if (!change) continue;
    notify(change.changed ? `Release ${change.release}: ${change.change}.` : "That file is already served.");
    await catalogue.refresh();
  }
}

function card(entry) {
  const { images, negatives, quality, head_kind: head } = entry.card;
  const action = (label, onclick, style = "") =>
    h("button", { class: `quiet ${style}`, "aria-label": `${label} ${entry.name}`, "data-key": label + entry.id, onclick }, label);
  return h("li", { class: "panel card", "--colour": colour(entry.id) },
    h("div", { class: "title" },
      h("span", { class: "swatch" }),
      h("h3", {}, named(entry.name)),
      h("span", { class: "chip end" }, `version ${entry.version}`)),
    h("p", { class: "faint" },
      `Id ${entry.id} · ${count(images, "photo")} with it, ${negatives} without`, head === null && " · tags only"),
    qualityMeters(quality, colour(entry.id)),
    h("div", { class: "row" },
      action("Improve", () => improve(entry)),
      action("Download", () => save(entry)),
      action("Remove", () => remove(entry), "bad end")));
}

async function improve(entry) {
  await lesson.openFor(entry.name);
  location.hash = "#teach";
}

async function save(entry) {
  const file = await api.classFile(entry.id, catalogue.release);
  download(file, file.name);
}

async function remove(entry) {
  const body = h("p", {}, `A new release will be served without it. Rolling back to release ${catalogue.release} brings it back.`);
  if (!(await ask(["Remove ", named(entry.name), "?"], "Remove", body))) return;
  const { release } = await api.remove(entry.id);
  notify(["Removed ", named(entry.name), ` in release ${release}.`]);
  await catalogue.refresh();
}

byId("class-filter").addEventListener("input", render);
onPick("class-file", take);
