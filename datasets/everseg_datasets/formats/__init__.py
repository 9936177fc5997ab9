"""One module a format. Its `read` gives None when the files are not in that format."""

from everseg_datasets.formats import (
    ade20k,
    class_folders,
    coco,
    label_studio,
    labelme,
    mask_folders,
    tag_table,
    voc,
    voc_boxes,
    yolo,
)
from everseg_datasets.source import Draft, Source

# A folder may hold labels of several kinds. Sure signs go before loose ones, and masks before tags.
_FORMATS = (coco, label_studio, labelme, ade20k, voc, yolo, mask_folders, voc_boxes, tag_table)


def read(source: Source) -> Draft:
    for module in _FORMATS:
        draft: Draft | None = module.read(source)
        if draft is not None:
            return draft
    return class_folders.read(source)
