// Examples as a COCO dataset. A photo with no annotation is one without the class.

import { zip } from "./zip.js";

/** Each example is `{blob, suffix, width, height, objects}`, with its objects as COCO's run lengths. */
export function examplesToZip(name, examples) {
  const files = new Map();
  const coco = { categories: [{ id: 1, name }], images: [], annotations: [] };
  examples.forEach(({ blob, suffix, width, height, objects }, index) => {
    const id = index + 1;
    files.set(`photo-${id}${suffix}`, blob);
    coco.images.push({ id, file_name: `photo-${id}${suffix}`, width, height });
    for (const segmentation of objects) {
      coco.annotations.push({ id: coco.annotations.length + 1, image_id: id, category_id: 1, iscrowd: 0, segmentation });
    }
  });
  files.set("annotations.json", new Blob([JSON.stringify(coco)]));
  return zip(files);
}
