// The Classes page: a card for each class, by layer.

import { confirmChange, told, tracked } from "./changes.js";
import { channelName } from "./channels.js";
import { byId, download, h, redraw } from "./dom.js";
import { sideEffects } from "./forecast.js";
import { colour, count, listed, nameKey, named, percent } from "./format.js";
import { headName, learnedFrom, photosIn } from "./heads.js";
import { onPick } from "./intake.js";
import { qualityMeters } from "./meters.js";
import { complainOf, settle } from "./notices.js";
import * as api from "./server/api.js";
import { edit } from "./settings.js";
import { openClass } from "./state/examples.js";
import { refreshRegistry } from "./state/registry.js";
import { newest, store } from "./state/store.js";

const MOST_SHOWN = 200;

export function render() {
  const filter = nameKey(byId("class-filter").value);
  redraw(byId("class-cards"), [store.classes, store.taggers, filter], () => newest() && cards(filter));
}

function cards(filter) {
  const matches = store.classes.filter((entry) => nameKey(entry.name).includes(filter));
  const latest = matches.toSorted((a, b) => b.id - a.id).slice(0, MOST_SHOWN);
  const byName = (a, b) => a.name.localeCompare(b.name);
  return [
    [...Map.groupBy(latest, (entry) => entry.layer)].map(([layer, entries]) => [
      h("h2", { class: "layer" }, h("span", { class: "faint" }, "Layer "), named(layer)),
      h("ul", { class: "cards" }, entries.sort(byName).map(card)),
    ]),
    store.taggers.map(({ kind, version, classes }) =>
      h("p", { class: "layer faint" }, `${kind.toUpperCase()} tagger, version ${version}: `, listed(classes))),
    matches.length > MOST_SHOWN &&
      h("p", { class: "layer faint" }, `These are the newest ${MOST_SHOWN} of ${matches.length}. Filter for others.`),
    !matches.length && h("p", { class: "drop" }, filter ? "No class has such a name." : h("a", { href: "#teach" }, "Teach the first class")),
  ];
}

/** Register class files. */
export async function take(files) {
  settle((code) => code === "file");
  for (const file of files) await register(file).catch((error) => complainOf(file, error, () => take([file])));
}

async function register(file) {
  const change = await api.register(file, {}).catch((error) => (error.code === "class_exists" ? replace(file, error) : Promise.reject(error)));
  await refreshRegistry(true).catch(() => {});
  told(change);
}

/** The request uses exactly the layer that the dialog shows. */
async function replace(file, refusal) {
  const [own] = await Promise.all([cardOf(file), refreshRegistry()]);
  // Use the server's name for the class: the file may hold an old one.
  const isMeant = ({ name }) => [`'${name}'`, `"${name}"`].some((quoted) => refusal.message.startsWith(`The class ${quoted} `));
  const current = tracked((store.classes.find(isMeant) ?? own).name);
  const stay = h("input", { type: "checkbox" });
  const moves = () => ![nameKey(current().layer), "default"].includes(nameKey(own.layer));
  const question = async () => {
    const notes = await sideEffects(api.forecastReplacement(file));
    const { name, version, layer, card: live } = current();
    return ["Replace the class?", "Replace",
      h("p", {}, named(file.name), ` would replace version ${version} of `, named(name), `, learned from ${count(photosIn(live), "photo")}.`),
      notes,
      moves() && [
        h("p", { class: "note" }, "It would move from layer ", h("strong", {}, named(layer)), " to layer ", h("strong", {}, named(own.layer)), ", which the file names."),
        h("label", { class: "inline" }, stay, "Keep it where it is"),
      ]];
  };
  return confirmChange(question, (seen) => api.register(file, { replace: true, layer: moves() && !stay.checked ? own.layer : current().layer }, seen));
}

/** Read from the safetensors header of a file that the server has already checked. */
async function cardOf(file) {
  const length = new DataView(await file.slice(0, 8).arrayBuffer()).getUint32(0, true);
  return { layer: "default", ...JSON.parse(JSON.parse(await file.slice(8, 8 + length).text()).__metadata__.everseg) };
}

function card(entry) {
  const { channels, settings: { expected_false_alarms: rejected } } = entry.card;
  const action = (label, onclick, style = "") =>
    h("button", { class: `quiet ${style}`, "aria-label": `${label} ${entry.name}`, "data-key": label + entry.id, onclick }, label);
  return h("li", { class: "panel card", "--colour": colour(entry.id) },
    h("div", { class: "title" },
      h("span", { class: "swatch" }),
      h("h3", {}, named(entry.name)),
      h("span", { class: "chip end" }, `version ${entry.version}`)),
    h("p", { class: "faint" },
      `Id ${entry.id} · ${learnedFrom(entry.card)} · ${headName(entry.card)}`,
      channels && [" · sees ", listed(channels.map(channelName))],
      typeof rejected === "number" && ` · expected to reject ${(100 * rejected).toFixed(1)}% of good parts`,
      entry.min_confidence !== null && ` · present above ${percent(entry.min_confidence)}`),
    qualityMeters(entry.card, colour(entry.id)),
    h("div", { class: "row" },
      action("Improve", () => improve(entry)),
      action("Edit", () => edit(entry.name)),
      action("Download", () => save(entry)),
      action("Remove", () => remove(entry), "bad end")));
}

async function improve(entry) {
  await openClass(entry.name);
  location.hash = "#teach";
}

async function save(entry) {
  const file = await api.classFile(entry.id, newest().release);
  download(file, file.name);
}

async function remove({ name }) {
  const current = tracked(name);
  const question = () => [["Remove ", named(current().name), "?"], "Remove",
    h("p", {}, `A new release will be served without its version ${current().version}. Rolling back to release ${newest().release} brings it back.`)];
  told(await confirmChange(question, (seen) => api.remove(current().id, seen)));
}

byId("class-filter").addEventListener("input", render);
onPick("class-file", take);
