// Every edit of an example goes through here, and stays, in this browser too, until the server has it.
// An edit is `{id, name, photo, file, change}`. It is made on top of whatever the server holds by then.

import { notify } from "../notices.js";
import { isPassing } from "../problem.js";
import * as api from "../server/api.js";
import { table } from "./database.js";
import { editsOf, loadPhoto, photoKey, refreshListing, shownLabels } from "./examples.js";
import { applied, clashes, fingerprint, toServer } from "./labels.js";
import { store, update, withEntry } from "./store.js";

// By path, since a proxy may serve several registries from one origin.
const rows = table(`everseg-outbox ${location.pathname}`);
/** The ids of the edits that would outlive this page. */
const durable = new Set();
const TAB = Math.random().toString(36).slice(2);

let made = 0;
let passes = 0;
let sending = adopt();

/** Resolves to whether the server has it. If not, it goes on trying. */
export function submit({ name, photo }, change) {
  const key = photoKey({ name, photo });
  const id = `${Date.now()} ${String(made++).padStart(9, "0")} ${TAB}`;
  const edit = { id, name, photo, file: store.photos.get(key).example.name, change };
  update({ edits: [...store.edits, edit] });
  persist(edit);
  // Whoever has declined to sign in is not asked again at each stroke.
  const hasDeclined = [...store.troubles.values()].some(({ code }) => code === "unauthorized");
  return flush({ quiet: hasDeclined }).then(() => !editsOf(key).length);
}

/** Try every edit once. With `again`, not those that the server has refused for what they are. */
export function flush({ quiet = false, again = false } = {}) {
  if (again && passes) return sending;
  passes++;
  return (sending = sending.then(() => sendAll(quiet, again)).finally(() => passes--));
}

export async function discard(key) {
  await remove(editsOf(key));
  update({ troubles: withEntry(store.troubles, key, undefined) });
}

async function sendAll(quiet, again) {
  for (const [key, [target]] of Map.groupBy(store.edits, photoKey)) {
    if (again && store.troubles.has(key) && !isPassing(store.troubles.get(key))) continue;
    const trouble = await send(target, quiet).then(() => undefined, (error) => error);
    quiet ||= trouble?.code === "unauthorized";
    if (trouble?.message !== store.troubles.get(key)?.message) update({ troubles: withEntry(store.troubles, key, trouble) });
    if (!trouble) await refreshListing(target.name, true).catch(() => {});
  }
}

async function send(target, quiet) {
  const key = photoKey(target);
  let isMerged = false;
  for (;;) {
    await dropThoseSentElsewhere();
    if (!editsOf(key).length) return;
    if (!store.photos.has(key)) await loadPhoto(target, quiet);
    const [stored, edits] = [store.photos.get(key), editsOf(key)];
    // A save may have landed though its answer never came.
    const landed = edits.findLastIndex(({ sent }) => sent?.over < stored.example.version && sent.labels === fingerprint(stored.labels));
    if (landed >= 0) {
      await remove(edits.slice(0, landed + 1));
      isMerged = false;
      continue;
    }
    try {
      const isWhole = await save(stored, edits, quiet);
      if (isMerged && isWhole) notify(`${target.file} was also changed somewhere else. It now has both changes.`);
      isMerged = false;
    } catch (error) {
      if (error.code !== "stale_example") throw error;
      await loadPhoto(target, quiet);
      isMerged = true;
    }
  }
}

/** Resolves to whether every edit could be made. */
async function save(stored, edits, quiet) {
  const [last, passedOver] = [edits.at(-1), []];
  const labels = edits.reduce((before, { change }) => {
    if (clashes(change, before)) passedOver.push(change);
    return applied(change, before, stored.size);
  }, stored.labels);
  let { example } = stored;
  if (passedOver.length < edits.length) {
    last.sent = { over: example.version, labels: fingerprint(labels) };
    await persist(last);
    example = await api.label(last.name, example, toServer(labels, stored.size), quiet);
  }
  update({ photos: withEntry(store.photos, photoKey(last), { ...stored, example, labels }) });
  await remove(edits);
  if (passedOver.length) offerAgain(last, passedOver.at(-1));
  return passedOver.length === 0;
}

function offerAgain(edit, change) {
  const run = () => submit(edit, { ...change, seen: fingerprint(shownLabels(photoKey(edit))) });
  notify(`Someone else changed ${edit.file} meanwhile, so its labels were not replaced.`, { label: "Replace them", run }, () => true);
}

/** Where the browser keeps nothing, an edit lives in this page alone, and leaving it asks first. */
const persist = (edit) => rows((all) => all.put(edit)).then(() => durable.add(edit.id), () => {});

async function remove(edits) {
  update({ edits: store.edits.filter((edit) => !edits.includes(edit)) });
  await rows((all) => edits.forEach(({ id }) => all.delete(id))).catch(() => {});
}

/** What an earlier page left, or another tab is still trying to send. */
async function adopt() {
  const left = (await rows((all) => all.getAll()).catch(() => [])).filter(({ id }) => !id.endsWith(TAB));
  for (const { id } of left) durable.add(id);
  if (left.length) update({ edits: [...left, ...store.edits] });
}

async function dropThoseSentElsewhere() {
  const known = store.edits.filter(({ id }) => durable.has(id));
  const ids = new Set(await rows((all) => all.getAllKeys()).catch(() => durable));
  const gone = known.filter(({ id }) => !ids.has(id));
  if (gone.length) await remove(gone);
}

addEventListener("beforeunload", (event) => store.edits.some(({ id }) => !durable.has(id)) && event.preventDefault());
