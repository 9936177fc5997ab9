// Learning from a zip. The server first says what it holds, and the user chooses.

import { sentence } from "../api.js";
import { catalogue } from "../catalogue.js";
import { byId, fill, h } from "../dom.js";
import { count, named } from "../format.js";
import { Problem } from "../notices.js";
import { job } from "./job.js";

let dataset = null;
/** The release in which the user saw which classes exist. */
let seen = null;

const reading = () => ({
  dataset,
  split: byId("export-split").value,
  format: byId("export-format").value.trim(),
  skip_bad: byId("skip-bad").checked,
});

export function choose(file) {
  if (job.busy) throw new Problem("Wait for the job that is running, or cancel it.", "incomplete");
  dataset = file;
  byId("export-name").textContent = `${file.name} (${(file.size / 2 ** 20).toFixed(1)} MiB)`;
  fill(byId("export-split"));
  inspect();
}

function inspect() {
  if (!dataset) return;
  seen = null;
  fill(byId("export-classes"));
  job.start(async () => ({ ...reading(), classes: byId("export-class").value.trim(), inspect: true }));
}

/** A class that exists is left out, unless the user ticks it. */
export function showInspection({ format, split, splits, images, tag_only: tagOnly, warnings }) {
  if (!dataset) return job.forget(); // The page was reloaded, and no longer has the file.
  seen = catalogue.newest.release;
  fill(byId("export-split"), splits.length > 1 && splits.map((name) => h("option", { value: name, selected: name === split }, name)));
  fill(byId("export-classes"), Object.entries(images).map(([name, photos]) => {
    const known = catalogue.find(name);
    return h("li", {}, h("label", { class: "inline" },
      h("input", { type: "checkbox", value: name, checked: !known }), named(name),
      h("span", { class: "faint" }, count(photos, "photo"), tagOnly.includes(name) && ", no masks"),
      known && h("span", { class: "chip end" }, `has version ${known.version}`)));
  }));
  job.show(h("h2", {}, `Read as ${format}`), h("p", {}, "Tick the classes to learn."), warnings.map((warning) => h("p", { class: "note" }, sentence(warning))));
}

export function fields(layer) {
  const classes = [...byId("export-classes").querySelectorAll(":checked")].map(({ value }) => value);
  if (!seen || !classes.length) throw new Problem(seen ? "Tick at least one class." : "Choose a zip that can be read first.", "incomplete");
  const [add, replace] = [byId("keep-photos").checked, byId("replace").checked];
  return { ...reading(), classes, layer, add, replace, masks_from_boxes: byId("from-boxes").checked, if_release: replace && seen };
}

for (const id of ["export-split", "export-format", "export-class", "skip-bad"]) byId(id).addEventListener("change", inspect);
byId("export-again").addEventListener("click", inspect);
