// Examples that the first version of the console kept in this browser. They stay until the user deletes them.

import * as api from "../api.js";
import { ask } from "../dialog.js";
import { byId, download, fill, h } from "../dom.js";
import { count, named } from "../format.js";
import { Problem } from "../notices.js";
import { toRle } from "../runs.js";
import { examplesToZip } from "./dataset.js";
import { examples } from "./examples.js";

const DATABASE = "everseg";

const resultOf = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(new Problem(`This browser's examples cannot be read: ${request.error.message}`));
});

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
      action("Download", async () => download(await examplesToZip(title, own.filter(isLabelled).map(converted)), `${title} examples.zip`)),
      action("Delete", async () => (await ask("Delete these examples?", "Delete", h("p", {}, "They are nowhere else."))) && erase()));
  }));
}

const isLabelled = ({ absent, runs }) => absent || runs.length > 1;

const converted = ({ photo, runs, absent }) => ({ ...photo, suffix: ".jpg", objects: absent ? [] : [toRle(runs, photo, photo)] });

async function save(name, own) {
  for (const one of own) {
    const kept = await api.keep(name, new File([one.photo.blob], one.photo.name.replace(/(\.\w+)?$/, ".jpg")));
    const labelling = one.absent ? { kind: "negative" } : { kind: "mask", labels: { objects: converted(one).objects, separate: false } };
    if (kept.kind === "unlabelled" && isLabelled(one)) await api.label(name, kept, labelling);
  }
  await examples.open(name);
}
