// Tell the user where copies may remain after a deletion.

import { notify } from "../notices.js";

export function tellWhatStays({ deleted: { held_by: holders, left } }) {
  const places = [...Object.keys(holders).map((name) => `the examples of ${name}`), ...left];
  if (places.length) notify(`Deleted here. Copies may remain in ${places.join("; ")}.`, null, () => true);
}
