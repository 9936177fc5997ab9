// The upload progress of the open class's photos.

import { byId, say } from "../dom.js";
import { count, nameKey } from "../format.js";
import { photoKey } from "../state/examples.js";
import { store } from "../state/store.js";

/** The ids of the class's uploads since its queue was last empty. `key` is the class's name key. */
let round = { key: null, ids: new Set() };

export function renderUploads() {
  const key = nameKey(store.className);
  const waiting = store.edits.filter(({ name, upload }) => upload && nameKey(name) === key);
  if (!waiting.length || round.key !== key) round = { key, ids: new Set() };
  for (const { id } of waiting) round.ids.add(id);
  byId("uploads").hidden = !waiting.length;
  const [[bar, text], total] = [byId("uploads").children, round.ids.size];
  if (!total) return;
  bar.value = 1 - waiting.length / total;
  const isStuck = waiting.every((edit) => store.troubles.has(photoKey(edit)));
  say(text, `${total - waiting.length} of ${count(total, "photo")} uploaded${isStuck ? ". The rest wait in this browser." : ""}`);
}
