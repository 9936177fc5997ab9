// Emptying the outbox. An edit is made on top of whatever the server holds by then, unless it would replace someone else's work.

import { askAboutFile, unchosen } from "../channels.js";
import { count } from "../format.js";
import { complainOf, notify } from "../notices.js";
import { isPassing } from "../problem.js";
import * as api from "../server/api.js";
import { missing } from "../server/credentials.js";
import { editsOf, landedEdits, loadPhoto, photoKey, refreshListing, shownLabels } from "./examples.js";
import { applied, clashes, fingerprint, replacing, toServer } from "./labels.js";
import { adoptFromClosedTabs, adopted, confirm, discard, dropThoseSentElsewhere, enqueue, fileOf, isInOutbox, receiptOf, revise } from "./outbox.js";
import { store, update, withEntry } from "./store.js";
import { advance, takeTurn } from "./turns.js";

/** Errors that discard an upload: no retry could succeed, and the user still has the file. */
const BAD_FILE = ["unreadable_image", "unsupported_image", "unreadable_file", "too_large"];
/** Errors that discard a click or an answer, so that later edits are not blocked. */
const BAD_ACTION = ["unknown_example", "unknown_class", "unknown_release", "no_refiner", "bad_parameter", "too_many_tiles"];
/** Errors that need the user, who is asked only once. */
const needsUser = (trouble) => ["unauthorized", "too_many_channels"].includes(trouble?.code);

let passes = 0;
let sending = adopted;
/** The pass that has not begun. It will take whatever is submitted until then. */
let nextPass = null;

/** Returns the edit's receipt, with `saved`: a promise of whether the first try worked. If not, the outbox goes on trying. */
export function submit(fields, receipt = {}) {
  const stored = store.photos.get(photoKey(fields));
  enqueue({ ...fields, seen: stored?.example.version, waits: true }, receipt);
  if (stored) advance(photoKey(fields));
  // Once the user has cancelled a dialog, do not ask again at each stroke.
  const hasDeclined = [...store.troubles.values()].some(needsUser);
  receipt.saved = Promise.race([flush({ quiet: hasDeclined }), receipt.left]).then(() => receipt.isKept);
  return receipt;
}

/** Take back just this edit. Doing so twice changes nothing more. */
export function takeBack({ edit, step }) {
  if (edit.waits && isInOutbox(edit)) return void discard([edit]);
  if (!step) return;
  const [{ name, photo, file }, change, shown] = [edit, replacing(step.after, step.before), shownLabels(photoKey(edit))];
  if (!shown || !clashes(change, shown)) submit({ name, photo, file, change });
  else notify(`${file} has been changed since, so that was not taken back. Undo, under Teach, goes back step by step.`);
}

/** Try every edit once. `again` marks a periodic retry, which skips edits that failed with a permanent error. */
export function flush({ quiet = false, again = false } = {}) {
  if (again && passes) return sending;
  if (nextPass) {
    nextPass = { quiet: nextPass.quiet && quiet, again: false };
    return sending;
  }
  nextPass = { quiet, again };
  passes++;
  const run = () => {
    const pass = nextPass;
    nextPass = null;
    return sendAll(pass);
  };
  return (sending = sending.then(run).finally(() => passes--));
}

async function sendAll({ quiet, again }) {
  if (again) await adoptFromClosedTabs();
  const failed = new Set([...store.troubles].filter(([, trouble]) => again && !isPassing(trouble)).map(([key]) => key));
  for (let edit; (edit = nextEdit(failed)); ) {
    const trouble = await (edit.upload ? upload(edit, quiet) : send(edit, quiet)).then(() => undefined, (error) => error);
    quiet ||= needsUser(trouble);
    // The other uploads would fail alike, each after sending its whole file.
    const stopsUploads = trouble && (trouble.code === "unauthorized" || store.connection !== "ok");
    const keys = store.edits.filter((one) => photoKey(one) === photoKey(edit) || (stopsUploads && one.upload)).map(photoKey);
    for (const key of keys) {
      if (trouble) failed.add(key);
      if (trouble?.message !== store.troubles.get(key)?.message) update({ troubles: withEntry(store.troubles, key, trouble) });
    }
    if (!trouble) await refreshListing(edit.name, true).catch(() => {});
  }
}

/** Labels and answers go before plain uploads, so that labelling can start on the first photo. */
function nextEdit(failed) {
  const open = store.edits.filter((edit) => !failed.has(photoKey(edit)));
  return open.find(({ change }) => change.type !== "keep") ?? open[0];
}

async function upload(edit, quiet) {
  await dropThoseSentElsewhere();
  if (!isInOutbox(edit)) return;
  if (quiet && !store.hasToken) throw missing("token"); // Otherwise each poll would send the file in vain.
  try {
    const { photo } = await api.keep(edit.name, await fileOf(edit), edit.channels, quiet);
    const kept = { ...edit, photo, upload: null };
    if (edit.change.type !== "keep") return await revise([kept]);
    confirm([kept]);
    await revise([kept], [kept]);
  } catch (error) {
    if (error.code === "too_many_channels") return askFor(edit, quiet);
    if (!BAD_FILE.includes(error.code)) throw error;
    await giveUp(edit, error);
  }
}

/** Ask for this file's channels. The server then uses them for the class's later files too. */
async function askFor(edit, quiet) {
  const file = await fileOf(edit);
  const info = await api.inspect(file);
  const channels = !quiet && (await askAboutFile(file, info));
  if (!channels) throw unchosen(info);
  await revise([{ ...edit, channels }]);
}

function giveUp(edit, error) {
  complainOf({ name: edit.file }, error);
  return discard([edit]);
}

async function send(target, quiet) {
  const key = photoKey(target);
  let isMerged = false;
  for (;;) {
    await dropThoseSentElsewhere();
    const [stored, edits] = [store.photos.get(key), editsOf(key)];
    if (!edits.length) return;
    const landed = stored ? landedEdits(stored, edits) : [];
    const ready = edits.slice(0, [...edits, { waits: true }].findIndex(({ waits }) => waits));
    try {
      if (!stored) await loadPhoto(target, quiet);
      else if (landed.length) {
        confirm(landed);
        await finish(landed, landed.at(-1).sent.over, stored.example.version);
        isMerged = false;
      } else if (!ready.length) await takeTurn(edits[0], quiet);
      else {
        const isWhole = await save(stored, ready, quiet);
        if (isMerged && isWhole) notify(`${target.file} was also changed somewhere else. It now has both changes.`);
        isMerged = false;
      }
    } catch (error) {
      if (error.code === "stale_example") {
        await loadPhoto(target, quiet);
        isMerged = true;
      } else if (ready.length || !BAD_ACTION.includes(error.code)) throw error;
      else await giveUp(edits[0], error);
    }
  }
}

/** Resolves to whether every edit could be made. */
async function save(stored, edits, quiet) {
  const [last, heldBack] = [edits.at(-1), []];
  const labels = edits.reduce((before, edit) => {
    if (clashes(edit.change, before)) heldBack.push(edit);
    return applied(edit.change, before, stored.size);
  }, stored.labels);
  if (heldBack.length < edits.length) {
    await revise([{ ...last, sent: { over: stored.example.version, labels: fingerprint(labels) } }]);
    const example = await api.label(last.name, stored.example, toServer(labels, stored.size), quiet);
    update({ photos: withEntry(store.photos, photoKey(last), { ...stored, example, labels, isOwn: true }) });
  }
  confirm(edits.filter((edit) => !heldBack.includes(edit)));
  if (heldBack.length) offerAgain(heldBack.at(-1), labels);
  await finish(edits, stored.example.version, store.photos.get(photoKey(last))?.example.version);
  return heldBack.length === 0;
}

/** Remove saved edits. They turned version `over` into `version`, so later edits count as having seen `version`. */
function finish(edits, over, version) {
  const later = editsOf(photoKey(edits[0])).filter(({ waits, seen }) => waits && seen === over);
  return revise(later.map((edit) => ({ ...edit, seen: version })), edits);
}

function offerAgain(edit, { kind, objects }) {
  const [{ name, photo, file, change }, receipt] = [edit, receiptOf(edit)];
  async function run() {
    await loadPhoto(edit);
    const again = submit({ name, photo, file, change: { ...change, seen: fingerprint(shownLabels(photoKey(edit))) } }, receipt);
    if (await again.saved) notify(`The labels of ${file} were replaced.`, { label: "Undo", run: () => takeBack(again) });
  }
  const theirs = kind === "mask" ? `already has ${count(objects.length, "mask")}` : `has been answered elsewhere, with ${kind === "negative" ? "No" : "Yes"}`;
  const message = change.isAnswer && kind !== "unlabelled"
    ? `${file} ${theirs}. Your answer was not kept.`
    : `Someone else changed ${file} meanwhile, so its labels were not replaced.`;
  notify(message, { label: "Replace with mine", run }, () => true);
}
