// The Releases page: the history, its aliases, and the way back.

import * as api from "./api.js";
import { catalogue } from "./catalogue.js";
import { confirmChange } from "./changes.js";
import { byId, fill, h } from "./dom.js";
import { count, listed, nameKey, named } from "./format.js";
import { notify } from "./notices.js";
import { compare } from "./try/page.js";

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function render() {
  fill(byId("history"), catalogue.releases.map(row));
  byId("older").hidden = !catalogue.hasOlder;
}

function row({ release, change, note, time, classes }) {
  const action = (text, label, onclick) =>
    h("button", { class: "small", "aria-label": `${label} release ${release}`, "data-key": text + release, onclick }, text);
  return h("li", {},
    h("span", { class: "number figure" }, release),
    h("div", { class: "what" },
      h("h2", {}, change),
      note && h("p", { dir: "auto" }, note),
      h("p", { class: "faint" }, `${TIME.format(new Date(time))} · ${count(classes, "class", "classes")}`)),
    h("span", { class: "row end" },
      catalogue.aliases.filter((alias) => alias.release === release).map(({ name }) => h("span", { class: "chip on", title: "Alias" }, named(name))),
      release === catalogue.live ? h("span", { class: "chip good" }, "Live") : action("Compare", "Compare with", () => compare(release)),
      action("Alias", "Point an alias at", () => pointAlias(release)),
      release !== catalogue.newest.release && action("Roll back", "Roll back to", () => rollBack(release))));
}

async function rollBack(number) {
  const question = async () => {
    const [then, now] = [parts(await api.classes(number), catalogue.info(number)), parts(catalogue, catalogue.newest)];
    const described = { get: (key) => ({ name: difference(now.get(key), then.get(key)) }) };
    const effect = (title, keys, names) => keys.length > 0 && h("p", {}, h("strong", {}, title), listed(keys.map((key) => names.get(key).name)));
    return [`Roll back to release ${number}?`, "Roll back",
      effect("Goes: ", [...now.keys()].filter((key) => !then.has(key)), now),
      effect("Returns: ", [...then.keys()].filter((key) => !now.has(key)), then),
      effect("Changes: ", [...now.keys()].filter((key) => then.has(key) && JSON.stringify(then.get(key)) !== JSON.stringify(now.get(key))), described),
      h("p", { class: "faint" }, "Its contents are published again as a new release. Nothing is deleted.")];
  };
  const change = await confirmChange(question, (seen) => api.rollback(number, seen));
  if (change) notify(`Release ${change.release} serves what release ${number} did.`);
}

function difference(now, then) {
  const words = { name: "to the name", version: "to version", layer: "to layer", min_confidence: "to confidence", min_instance_confidence: "to object confidence", min_area: "to least area" };
  const changes = Object.entries(words).filter(([key]) => now[key] !== then[key]).map(([key, text]) => `${text} ${then[key] ?? "as default"}`);
  return changes.length ? `${now.name} (${changes.join(", ")})` : now.name;
}

/** All that a release holds and a user would miss. */
const parts = ({ classes, taggers }, info) => new Map([
  ...classes.map((entry) => [entry.id, entry]),
  ...taggers.map(({ kind, digest }) => [kind, { name: `the ${kind.toUpperCase()} tagger`, digest }]),
  ...(info?.refiner ? [["refiner", { name: "the refiner" }]] : []),
]);

async function pointAlias(number) {
  const name = h("input", { value: catalogue.aliases[0]?.name ?? "production", required: true, maxlength: 64 });
  let shown;
  const question = () => {
    shown = catalogue.aliases;
    return [`Point an alias at release ${number}`, "Move", h("label", {}, "Alias", name),
      shown.map((alias) => h("p", {}, named(alias.name), ` is at release ${alias.release}.`)),
      h("p", { class: "faint" }, "Servers that follow it move at once.")];
  };
  const previous = () => shown.find((alias) => nameKey(alias.name) === nameKey(name.value))?.release ?? 0;
  const moved = await confirmChange(question, () => api.moveAlias(name.value.trim(), number, previous()));
  if (moved) notify([named(moved.name), ` is at release ${number}.`]);
}

byId("older").addEventListener("click", () => catalogue.showOlder());
