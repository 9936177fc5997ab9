// Turning a photo from Try or Review into an example. Each function returns the answer's receipt.
// `photo` is the digest of a file that the server has already.

import { fromRle } from "./masks/rle.js";
import { notify } from "./notices.js";
import { keep } from "./state/editing.js";
import { openClass } from "./state/examples.js";
import { isInOutbox } from "./state/outbox.js";

const answer = (name, file, labels, photo) => keep(name, file, { type: "answer", labels }, photo);

export const sayYes = (name, file, photo) => answer(name, file, { kind: "positive" }, photo);

export const sayNo = (name, file, photo) => answer(name, file, { kind: "negative" }, photo);

export const addGoodPart = (name, file) => keep(name, file, { type: "answer", labels: { kind: "negative" }, isAddition: true });

/** `regions` become the photo's labels, unless it already has masks. */
export const outline = (name, file, regions, separate, photo) => answer(name, file, { objects: regions.map(({ mask }) => fromRle(mask)), separate }, photo);

/** As `outline`, and then open the photo under Teach. */
export async function mend(name, file, regions, separate, photo) {
  const receipt = outline(name, file, regions, separate, photo);
  await receipt.saved;
  if (isInOutbox(receipt.edit)) notify(`${file.name} is not saved yet. It waits in this browser, and will appear under Teach.`);
  else if (!receipt.edit.upload) {
    await openClass(name, receipt.edit.photo);
    location.hash = "#teach";
  }
  return receipt;
}
