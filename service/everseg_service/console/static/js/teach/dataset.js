// Examples as a COCO dataset. A photo with no annotation is one without the class.

import { stateOf } from "./lesson.js";
import { zip } from "./zip.js";

/** Photos are numbered as in the strip, so that the server's messages point to the right one. */
export function examplesToZip(name, examples) {
  const files = new Map();
  const coco = { categories: [{ id: 1, name }], images: [], annotations: [] };
  examples.forEach((example, index) => {
    if (stateOf(example) === "to paint") return;
    const { blob, width, height } = example.photo;
    const id = index + 1;
    files.set(`photo-${id}.jpg`, blob);
    coco.images.push({ id, file_name: `photo-${id}.jpg`, width, height });
    if (example.absent) return;
    const segmentation = { size: [height, width], counts: example.runs };
    coco.annotations.push({ id, image_id: id, category_id: 1, iscrowd: 0, segmentation });
  });
  files.set("annotations.json", new Blob([JSON.stringify(coco)]));
  return zip(files);
}
