// Examples that the first version of the console kept in this browser. They stay until the server has them, or the user deletes them.

import { ask } from "../dialog.js";
import { byId, fill, h } from "../dom.js";
import { count, named } from "../format.js";
import { fromRuns } from "../masks/rle.js";
import { Problem } from "../problem.js";
import * as api from "../server/api.js";
import { resultOf } from "../state/database.js";
import { edit, relabel } from "../state/editing.js";
import { loadPhoto, openClass } from "../state/examples.js";

const DATABASE = "everseg";

export async function offer() {
  if (!(await indexedDB.databases()).some(({ name }) => name === DATABASE)) return;
  const database = await resultOf(indexedDB.open(DATABASE));
  const store = (name) => database.transaction(name, "readwrite").objectStore(name);
  const [lessons, stored] = await Promise.all(["lessons", "examples"].map((name) => resultOf(store(name).getAll())));
  fill(byId("legacy"), lessons.map(({ id, name }) => {
    const own = stored.filter(({ lesson }) => lesson === id);
    const title = name || "Unnamed";
    const erase = async () => {
      await Promise.all([...own.map((one) => store("examples").delete(one.id)), store("lessons").delete(id)].map(resultOf));
      await offer();
    };
    const action = (text, onclick) => h("button", { class: "quiet", onclick }, text);
    return h("p", { class: "note row" },
      h("span", {}, `This browser holds ${count(own.length, "example")} of `, named(title), ", which the server does not have."),
      action("Save to the server", () => save(title, own).then(erase)),
      action("Delete", async () => (await ask("Delete these examples?", "Delete", h("p", {}, "They are nowhere else."))) && erase()));
  }));
}

/** The browser's mask is added to any labels that the server has for the same photo. */
async function save(name, own) {
  for (const { photo, runs, absent } of own) {
    const kept = await api.keep(name, new File([photo.blob], photo.name.replace(/(\.\w+)?$/, ".jpg")));
    const target = { name, photo: kept.photo };
    await loadPhoto(target);
    const { saved } = absent && kept.kind === "unlabelled"
      ? relabel(target, { kind: "negative" })
      : edit(target, { type: "paint", mask: maskOf(absent ? [] : runs) });
    if (!(await saved)) throw new Problem(`${photo.name} is not on the server yet, so this browser keeps its examples.`);
  }
  await openClass(name);
}

/** From run lengths, which start with the background. */
function maskOf(lengths) {
  let at = 0;
  return fromRuns([...lengths].map((length) => [at, (at += length)]).filter((_, index) => index % 2));
}
