// Lessons and their examples, kept in this browser. The server keeps no images.

import { Problem } from "../notices.js";

let database;

function open() {
  const request = indexedDB.open("everseg", 1);
  request.onupgradeneeded = () => {
    const numbered = { keyPath: "id", autoIncrement: true };
    request.result.createObjectStore("lessons", numbered);
    request.result.createObjectStore("examples", numbered).createIndex("lesson", "lesson");
  };
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(refused(request.error));
  });
}

async function transact(name, mode, act) {
  const transaction = (await (database ??= open())).transaction(name, mode);
  const request = act(transaction.objectStore(name));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(refused(transaction.error));
  });
}

const refused = (error) => new Problem(`This browser could not keep the examples: ${error.message || error.name}`);

export const lessons = () => transact("lessons", "readonly", (store) => store.getAll());

export const examplesOf = (id) => transact("examples", "readonly", (store) => store.index("lesson").getAll(id));

/** A new record gets its `id` here. */
export async function save(name, record) {
  record.id = await transact(name, "readwrite", (store) => store.put(record));
}

export const erase = (name, id) => transact(name, "readwrite", (store) => store.delete(id));
