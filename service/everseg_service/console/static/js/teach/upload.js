// Learning from a zip. The server first says what it holds, and the user chooses.

import { confirmChange } from "../changes.js";
import { byId, h, redraw, say } from "../dom.js";
import { count, named } from "../format.js";
import { goodAndFaulty } from "../heads.js";
import { checkReadable, insist } from "../problem.js";
import { refreshListing } from "../state/examples.js";
import { isBusy, startJob } from "../state/jobs.js";
import { refreshRegistry } from "../state/registry.js";
import { findClass, store } from "../state/store.js";

let dataset = null;
/** What the server found in the zip, and whether each class is ticked, by name. */
let inspection = null;
let ticks = new Map();
/** The id of the job before the zip's latest inspection, whose result must be ignored. */
let earlierJob = null;

const reading = () => ({
  dataset,
  split: byId("export-split").value,
  format: byId("export-format").value.trim(),
  channels: byId("export-channels").value.trim(),
  skip_bad: byId("skip-bad").checked,
});

export function choose(file) {
  insist(() => !isBusy(), "Wait for the job that is running, or cancel it.");
  dataset = file;
  say(byId("export-name"), `${file.name} (${(file.size / 2 ** 20).toFixed(1)} MiB)`);
  byId("export-split").replaceChildren();
  inspect();
}

function inspect() {
  if (!dataset || isBusy()) return;
  [inspection, earlierJob] = [null, store.job?.id];
  startJob(async () => ({ ...reading(), classes: byId("export-class").value.trim(), inspect: true }));
}

/** After a reload, the page no longer has the file that was read. */
export const zipName = () => dataset?.name;

/** A class that exists is left out, unless the user ticks it. */
export function renderUpload() {
  if (dataset && !inspection && store.job?.inspection && store.job.id !== earlierJob) {
    inspection = store.job.inspection;
    ticks = new Map(Object.keys({ ...inspection.images, ...inspection.good_parts }).map((name) => [name, !findClass(name)]));
    const { split, splits } = inspection;
    redraw(byId("export-split"), [inspection], () => splits.length > 1 && splits.map((name) => h("option", { value: name, selected: name === split }, name)));
  }
  redraw(byId("export-classes"), [inspection, store.classes], () => inspection && [...ticks.keys()].map((name) => {
    const known = findClass(name);
    const [images, negatives] = [inspection.images, inspection.good_parts].map((counts) => (Object.hasOwn(counts, name) ? counts[name] : 0));
    return h("li", {}, h("label", { class: "inline" },
      h("input", { type: "checkbox", checked: ticks.get(name), "data-key": name, onchange: ({ target }) => ticks.set(name, target.checked) }),
      named(name),
      h("span", { class: "faint" }, negatives ? goodAndFaulty({ images, negatives }) : count(images, "photo"), inspection.tag_only.includes(name) && ", no masks"),
      known && h("span", { class: "chip end" }, `has version ${known.version}`)));
  }));
}

/** Ask first if learning would replace a class or set examples aside. */
export function learnZip(layer) {
  return startJob(async () => {
    const ticked = () => [...ticks].filter(([, isTicked]) => isTicked).map(([name]) => name);
    insist(() => inspection, "Choose a zip that can be read first.");
    insist(() => ticked().length, "Tick at least one class.");
    await Promise.all([checkReadable(dataset), refreshRegistry()]);
    const [classes, add] = [ticked(), byId("keep-photos").checked];
    // Without "Keep the photos", replacing is the only way to learn a class that exists.
    const replace = byId("replace").checked || (!add && classes.some(findClass));
    const fields = { ...reading(), classes, layer, add, replace, masks_from_boxes: byId("from-boxes").checked };
    if (!replace) return fields;
    const question = async () => ["Replace what is there?", "Replace", await consequences(classes, add)];
    if (!(await consequences(classes, add)).length) return { ...fields, if_release: store.releases[0].release };
    return confirmChange(question, async (seen) => ({ ...fields, if_release: seen }));
  });
}

async function consequences(classes, add) {
  const lines = await Promise.all(classes.map(async (name) => {
    const { name: now, images, negatives } = await refreshListing(name);
    const [known, kept] = [findClass(now), add ? images + negatives : 0];
    return (known || kept > 0) && h("p", {}, h("strong", {}, named(now)), ": ",
      known && `version ${known.version} will be replaced by one learned from this zip alone. `,
      kept > 0 && `${known ? "Its" : "its"} ${count(kept, "labelled photo")} will be set aside, those labelled by hand included. You can restore them under “Label photos”.`);
  }));
  return lines.filter(Boolean);
}

for (const id of ["export-split", "export-format", "export-class", "export-channels", "skip-bad"]) byId(id).addEventListener("change", inspect);
byId("export-again").addEventListener("click", inspect);
