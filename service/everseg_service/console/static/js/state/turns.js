// Working out what each action does to a photo's labels, in the order in which the actions were made.
// Most are worked out at once. One that needs the server holds up those after it.

import * as api from "../server/api.js";
import { clickedChange, promptedChange } from "./clicks.js";
import { editsOf, labelsAfter, loadPhoto, photoKey } from "./examples.js";
import { BLANK, applied, clashes, fingerprint, fromServer, replacing } from "./labels.js";
import { confirm, discard, dropThoseSentElsewhere, isInOutbox, receiptOf, revise } from "./outbox.js";
import { store } from "./store.js";

const NO_CHANGE = { type: "set", fields: {} };

/** By type, the change of labels that an action makes, or null if only the server can tell. */
const AT_ONCE = {
  relabel: (edit, labels, stored) => overSeen(edit, stored, labels, applied(edit.change, labels, stored.size)),
  goto: (edit, labels, stored) => (typeof edit.change.step === "number" ? null : overSeen(edit, stored, labels, edit.change.step)),
  pick: ({ change }, labels, { size }) => clickedChange(change, labels, size),
  prompt: () => null,
  take: () => null,
  answer: () => null,
};

/** By type, the change made by an action that needs the server. Null means no change. */
const WITH_SERVER = {
  async goto(edit, stored, quiet) {
    const answer = await api.example(edit.name, edit.photo, edit.change.step, quiet);
    return overSeen(edit, stored, stored.labels, { ...fromServer(answer), removed: answer.example.state === "removed" });
  },
  pick: promptedChange,
  prompt: promptedChange,
  take: promptedChange,
  async answer(edit, _, quiet) {
    await loadPhoto(edit, quiet);
    return answered(edit.change.labels, store.photos.get(photoKey(edit)));
  },
};

/** Work out the actions that are next in turn, until one needs the server. */
export function advance(key) {
  for (;;) {
    const [stored, edits] = [store.photos.get(key), editsOf(key)];
    const turn = edits.findIndex(({ waits }) => waits);
    if (turn < 0) return;
    const [edit, labels] = [edits[turn], labelsAfter(stored, edits.slice(0, turn))];
    const change = edit.change.type in AT_ONCE ? AT_ONCE[edit.change.type](edit, labels, stored) : edit.change;
    if (!change) return;
    settle(edit, change, labels, stored);
  }
}

/** Work out a photo's first edit, and those that waited for it. */
export async function takeTurn(edit, quiet) {
  const key = photoKey(edit);
  advance(key);
  if (editsOf(key)[0] !== edit) return;
  const change = await WITH_SERVER[edit.change.type](edit, store.photos.get(key), quiet);
  await dropThoseSentElsewhere();
  const stored = store.photos.get(key);
  if (!stored || !isInOutbox(edit)) return; // Signed out, or undone meanwhile.
  if (change) settle(edit, change, stored.labels, stored);
  else discard([edit]);
  advance(key);
}

function settle(edit, change, before, { size, trail }) {
  const [after, isHeldBack, receipt] = [applied(change, before, size), clashes(change, before), receiptOf(edit)];
  if (!isHeldBack && fingerprint(after) === fingerprint(before)) {
    confirm([edit]);
    return void discard([edit]);
  }
  if (!isHeldBack && edit.change.type !== "goto") trail.past.push(before);
  if (!isHeldBack && receipt) receipt.step = { before, after };
  revise([{ ...edit, change, waits: false }]);
}

/** A change that the server will never get, unless the user insists. */
const heldBack = (labels) => ({ type: "replace", labels, seen: null });

/** Replace `labels` with `wanted`, unless someone else has edited the photo since the user saw it. */
const overSeen = ({ seen }, { example }, labels, wanted) => (seen === example.version ? replacing(labels, wanted) : heldBack(wanted));

/** An answer never overwrites a mask, or a different answer from another tab. */
function answered(given, { labels, isOwn }) {
  const saysYes = (one) => ["mask", "positive"].includes(one.kind);
  const isFix = !given.kind;
  const wanted = { ...BLANK, ...given, ...(isFix && { void: labels.void }), correction: true };
  if (labels.kind === "mask" && given.kind !== "negative") return NO_CHANGE;
  if (isFix && !given.objects.length && labels.kind !== "unlabelled") return NO_CHANGE;
  const agrees = saysYes(labels) === (given.kind !== "negative");
  const isFree = labels.kind === "unlabelled" || (labels.kind !== "mask" && (agrees || isOwn || labels.removed));
  return { ...(isFree ? replacing(labels, wanted) : heldBack(wanted)), isAnswer: true };
}
