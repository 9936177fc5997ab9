// The Releases page: the history, and the way back.

import * as api from "./api.js";
import { catalogue } from "./catalogue.js";
import { ask } from "./dialog.js";
import { byId, fill, h } from "./dom.js";
import { count, listed } from "./format.js";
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
    release === catalogue.release
      ? h("span", { class: "chip good end" }, "Live")
      : h("span", { class: "row end" },
        action("Compare", "Compare with", () => compare(release)),
        action("Roll back", "Roll back to", () => rollBack(release))));
}

async function rollBack(number) {
  const then = new Map((await api.classes({ release: number })).classes.map((entry) => [entry.id, entry]));
  const now = new Map(catalogue.classes.map((entry) => [entry.id, entry]));
  const differs = ({ id, digest, layer }) => now.has(id) && (now.get(id).digest !== digest || now.get(id).layer !== layer);
  const effect = (title, entries) =>
    entries.length > 0 && h("p", {}, h("strong", {}, title), listed(entries.map((entry) => entry.name)));
  const agreed = await ask(`Roll back to release ${number}?`, "Roll back",
    effect("Goes: ", [...now.values()].filter(({ id }) => !then.has(id))),
    effect("Returns: ", [...then.values()].filter(({ id }) => !now.has(id))),
    effect("Changes: ", [...then.values()].filter(differs)),
    h("p", { class: "faint" }, "Its contents are published again as a new release. Nothing is deleted."));
  if (!agreed) return;
  const { release } = await api.rollback(number);
  notify(`Release ${release} serves what release ${number} did.`);
  await catalogue.refresh();
}

byId("older").addEventListener("click", () => catalogue.showOlder());
