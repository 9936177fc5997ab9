// The Classes page: a card for each class, by layer.

import * as api from "./api.js";
import { catalogue } from "./catalogue.js";
import { confirmChange } from "./changes.js";
import { byId, download, fill, h } from "./dom.js";
import { colour, count, listed, nameKey, named, percent } from "./format.js";
import { onPick } from "./intake.js";
import { qualityMeters } from "./meters.js";
import { complainOf, settle } from "./notices.js";
import { current, edit, told } from "./settings.js";
import { examples } from "./teach/examples.js";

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
    catalogue.taggers.map(({ kind, version, classes }) =>
      h("p", { class: "layer faint" }, `${kind.toUpperCase()} tagger, version ${version}: `, listed(classes))),
    matches.length > MOST_SHOWN &&
      h("p", { class: "layer faint" }, `These are the newest ${MOST_SHOWN} of ${matches.length}. Filter for others.`),
    !matches.length && catalogue.newest &&
      h("p", { class: "drop" }, filter ? "No class has such a name." : h("a", { href: "#teach" }, "Teach the first class")));
}

/** Register class files. */
export async function take(files) {
  settle("file");
  for (const file of files) await register(file).catch((error) => complainOf(file, error));
}

async function register(file) {
  const replace = async (error) => {
    if (error.code !== "class_exists") throw error;
    // The server names the class as it is called now, which the file may not.
    const question = () => {
      const entry = catalogue.classes.find(({ name }) => error.message.startsWith(`The class '${name}'`));
      const live = entry ? [`version ${entry.version} of `, named(entry.name), `, learned from ${count(entry.card.images, "photo")}`] : "a class that is served";
      return ["Replace the class?", "Replace", h("p", {}, named(file.name), " would replace ", live, ".")];
    };
    return confirmChange(question, (seen) => api.register(file, true, seen));
  };
  told(await api.register(file, false).catch(replace));
  await catalogue.refresh();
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
      `Id ${entry.id} · ${count(images, "photo")} with it, ${negatives} without`, head === null && " · tags only",
      entry.min_confidence !== null && ` · present above ${percent(entry.min_confidence)}`),
    qualityMeters(quality, colour(entry.id)),
    h("div", { class: "row" },
      action("Improve", () => improve(entry)),
      action("Edit", () => edit(entry)),
      action("Download", () => save(entry)),
      action("Remove", () => remove(entry), "bad end")));
}

async function improve(entry) {
  await examples.open(entry.name);
  location.hash = "#teach";
}

async function save(entry) {
  const file = await api.classFile(entry.id, catalogue.newest.release);
  download(file, file.name);
}

async function remove({ name }) {
  const question = () => [["Remove ", named(name), "?"], "Remove",
    h("p", {}, `A new release will be served without its version ${current(name).version}. Rolling back to release ${catalogue.newest.release} brings it back.`)];
  told(await confirmChange(question, (seen) => api.remove(current(name).id, seen)));
}

byId("class-filter").addEventListener("input", render);
onPick("class-file", take);
