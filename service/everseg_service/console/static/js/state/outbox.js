// Every upload, click, edit and answer waits here, and in IndexedDB, until the server has it.
//
// An edit is `{id, name, photo, file, change}`, and a photo's edits are made in their order. It may also have:
//   upload   the photo's file, until the server keeps it. `photo` is a stand-in for its digest until then.
//   channels the channels that the user chose for that file.
//   waits    true while `change` is still an action, which `turns.js` works out when its turn comes.
//   seen     the version of the photo that the user saw.
//   sent     `{over, labels}`: marks the last edit of a save, in case the reply is lost.

import { table } from "./database.js";
import { photoKey } from "./examples.js";
import { store, update } from "./store.js";

// By path, since a proxy may serve several registries from one origin.
const rows = table(`everseg-outbox ${location.pathname}`);
const TAB = Math.random().toString(36).slice(2);
/** The ids of the edits that would outlive this page. */
const durable = new Set();
/** The receipts of the edits made on this page, by id. */
const receipts = new Map();
/** The tabs whose Web Lock this page holds: its own, and closed tabs whose edits it sends. */
const locked = new Set();

const tabOf = ({ id }) => id.split(" ").at(-1);
const allRows = () => rows((all) => all.getAll()).catch(() => []);

let made = 0;

/** Resolves once the outbox holds what an earlier page left, or another tab is still trying to send. */
export const adopted = adopt();

/**
 * Returns a receipt that tracks the edit: `edit`, its current state; `step`, the labels
 * `{before, after}` it; `left`, a promise that it has left the outbox; and `isKept`, once the server has confirmed it.
 */
export function enqueue(fields, receipt = {}) {
  const edit = { ...fields, id: `${Date.now()} ${String(made++).padStart(9, "0")} ${TAB}` };
  receipts.set(edit.id, Object.assign(receipt, { edit, step: null, isKept: false }));
  receipt.left = new Promise((resolve) => (receipt.leave = resolve));
  update({ edits: [...store.edits, edit] });
  persist([edit], []);
  return receipt;
}

export const receiptOf = ({ id }) => receipts.get(id);

export const isInOutbox = ({ id }) => store.edits.some((edit) => edit.id === id);

/** In one step, replace the `changed` edits by id, and remove the `gone` ones. */
export function revise(changed, gone = []) {
  const revised = new Map([...changed.map((edit) => [edit.id, edit]), ...gone.map(({ id }) => [id, null])]);
  const edits = store.edits.map((edit) => (revised.has(edit.id) ? revised.get(edit.id) : edit)).filter(Boolean);
  const keys = new Set(edits.map(photoKey));
  const troubles = [...store.troubles].filter(([key]) => keys.has(key));
  update({ edits, troubles: troubles.length < store.troubles.size ? new Map(troubles) : store.troubles });
  for (const edit of changed) if (receipts.has(edit.id)) receipts.get(edit.id).edit = edit;
  for (const { id } of gone) {
    receipts.get(id)?.leave();
    receipts.delete(id);
  }
  return persist(changed.filter(isInOutbox), gone);
}

export const discard = (edits) => revise([], edits);

/** Mark these edits as saved on the server. */
export function confirm(edits) {
  for (const { id } of edits) if (receipts.has(id)) receipts.get(id).isKept = true;
}

/** The browser's own copy, which stays readable when the file on disk is moved. */
export const fileOf = async ({ id, upload }) => (await rows((all) => all.get(id)).catch(() => null))?.upload ?? upload;

export async function dropThoseSentElsewhere() {
  const known = store.edits.filter(({ id }) => durable.has(id));
  const ids = new Set(await rows((all) => all.getAllKeys()).catch(() => durable));
  const gone = known.filter(({ id }) => !ids.has(id));
  if (gone.length) await discard(gone);
}

/** If IndexedDB is unavailable, edits are kept only in memory. */
function persist(changed, gone) {
  const write = (all) => {
    for (const edit of changed) all.put(edit);
    for (const { id } of gone) all.delete(id);
  };
  return rows(write).then(() => changed.forEach(({ id }) => durable.add(id)), () => {});
}

async function adopt() {
  lock(TAB);
  const left = (await allRows()).filter((edit) => tabOf(edit) !== TAB);
  for (const tab of new Set(left.map(tabOf))) lock(tab);
  for (const { id } of left) durable.add(id);
  if (left.length) update({ edits: [...left, ...store.edits] });
}

/** Take over the edits of tabs that have closed since this page loaded. */
export async function adoptFromClosedTabs() {
  const isNew = (edit) => tabOf(edit) !== TAB && !durable.has(edit.id);
  const tabs = new Set((await allRows()).filter(isNew).map(tabOf));
  if (!tabs.size) return;
  await Promise.all([...tabs].map((tab) => lock(tab, { ifAvailable: true })));
  const left = (await allRows()).filter((edit) => isNew(edit) && locked.has(tabOf(edit)));
  for (const { id } of left) durable.add(id);
  if (left.length) update({ edits: [...store.edits, ...left] });
}

/** Hold a tab's Web Lock until this page closes. Web Locks need HTTPS or localhost; elsewhere, edits wait for the next page load. */
function lock(tab, options = {}) {
  return navigator.locks && new Promise((resolve) => {
    navigator.locks.request(`everseg-outbox ${tab}`, options, (granted) => {
      resolve();
      return granted && new Promise(() => locked.add(tab));
    }).catch(resolve);
  });
}

addEventListener("beforeunload", (event) => store.edits.length > 0 && event.preventDefault());
