// The Releases page: the history, its aliases, and the way back.

import { confirmChange, pointAlias, told } from "./changes.js";
import { byId, h, redraw } from "./dom.js";
import { sideEffects } from "./forecast.js";
import { count, listed, named } from "./format.js";
import * as api from "./server/api.js";
import { hasOlder, showOlder } from "./state/registry.js";
import { newest, releaseInfo, store } from "./state/store.js";
import { compare } from "./try/page.js";

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function render() {
  redraw(byId("history"), [store.releases, store.aliases, store.live], () => store.releases.map(row));
  byId("older").hidden = !hasOlder();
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
      store.aliases.filter((alias) => alias.release === release).map(({ name }) => h("span", { class: "chip on", title: "Alias" }, named(name))),
      release === store.live ? h("span", { class: "chip good" }, "Live") : action("Compare", "Compare with", () => compare(release)),
      action("Alias", "Point an alias at", () => pointAlias(release)),
      release !== newest().release && action("Roll back", "Roll back to", () => rollBack(release))));
}

async function rollBack(number) {
  const question = async () => {
    const [old, notes] = await Promise.all([api.classes(number), sideEffects(api.forecastRollback(number))]);
    const [then, now] = [parts(old, releaseInfo(number)), parts(store, newest())];
    const described = { get: (key) => ({ name: difference(now.get(key), then.get(key)) }) };
    const effect = (title, keys, names) => keys.length > 0 && h("p", {}, h("strong", {}, title), listed(keys.map((key) => names.get(key).name)));
    return [`Roll back to release ${number}?`, "Roll back",
      effect("Goes: ", [...now.keys()].filter((key) => !then.has(key)), now),
      effect("Returns: ", [...then.keys()].filter((key) => !now.has(key)), then),
      effect("Changes: ", [...now.keys()].filter((key) => then.has(key) && JSON.stringify(then.get(key)) !== JSON.stringify(now.get(key))), described),
      notes,
      h("p", { class: "faint" }, "Its contents are published again as a new release. Nothing is deleted.")];
  };
  const change = await confirmChange(question, (seen) => api.rollback(number, seen));
  told(change, change && `Release ${change.release} holds what release ${number} did.`);
}

function difference(now, then) {
  const words = { name: "to the name", version: "to version", layer: "to layer" };
  const changes = Object.entries(words).filter(([key]) => now[key] !== then[key]).map(([key, text]) => `${text} ${then[key]}`);
  return changes.length ? `${now.name} (${changes.join(", ")})` : now.name;
}

/** All that a release holds and a user would miss. */
const parts = ({ classes, taggers }, info) => new Map([
  ...classes.map((entry) => [entry.id, entry]),
  ...taggers.map(({ kind, digest }) => [kind, { name: `the ${kind.toUpperCase()} tagger`, digest }]),
  ...(info?.refiner ? [["refiner", { name: "the refiner" }]] : []),
]);

byId("older").addEventListener("click", showOlder);
