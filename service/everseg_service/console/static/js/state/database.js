// IndexedDB, with promises.

export const resultOf = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

/** Gives a function that runs `use(objectStore)`, and resolves to its request's result once that is committed. */
export function table(databaseName) {
  let opening;
  const open = () => {
    const request = indexedDB.open(databaseName);
    request.onupgradeneeded = () => request.result.createObjectStore("rows", { keyPath: "id" });
    return resultOf(request);
  };
  return async (use) => {
    const transaction = (await (opening ??= open())).transaction("rows", "readwrite");
    const request = use(transaction.objectStore("rows"));
    transaction.commit();
    await new Promise((resolve, reject) => Object.assign(transaction, { oncomplete: resolve, onabort: () => reject(transaction.error) }));
    return request?.result;
  };
}
