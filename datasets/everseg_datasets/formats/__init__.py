"""One module a format. Each `read` returns None when the files are not in its format.

A reader claims the files that it handles, and the user is warned about the rest.
"""

from collections.abc import Callable

from everseg_core.errors import ParameterError, UnreadableError
from everseg_datasets.accounting import name_the_unread, summary, unread_files
from everseg_datasets.formats import (
    ade20k,
    cityscapes,
    class_folders,
    coco,
    cvat,
    examples,
    inspection,
    label_studio,
    labelme,
    mask_folders,
    tag_table,
    voc,
    voc_xml,
    yolo,
)
from everseg_datasets.source import Draft, Source

# Tried in order, since a folder may hold several kinds: distinctive formats first, masks before
# tags.
READERS: dict[str, Callable[[Source], Draft | None]] = {
    "examples": examples.read,
    "coco": coco.read,
    "label-studio": label_studio.read,
    "labelme": labelme.read,
    "cvat": cvat.read,
    "ade20k": ade20k.read,
    "cityscapes": cityscapes.read,
    "mvtec": inspection.read_mvtec,
    "visa": inspection.read_visa,
    "voc": voc.read_masks,
    "voc-xml": voc_xml.read_polygons,
    "voc-tags": voc.read_tags,
    "yolo": yolo.read,
    "masks": mask_folders.read,
    "voc-boxes": voc_xml.read,
    "csv": tag_table.read,
    "class-folders": class_folders.read,
    "images": class_folders.read_bare,
}


def check_format(name: str | None) -> None:
    if name is not None and name not in READERS:
        raise ParameterError(f"there is no format {name!r}; choose one of {', '.join(READERS)}")


def read(source: Source) -> Draft:
    for name in [source.format] if source.format else READERS:
        if (draft := READERS[name](source)) is not None:
            name_the_unread(source, draft)
            return draft
    files = [source.file] if source.file else unread_files(source)
    raise UnreadableError(
        f"no labels in the format {source.format} were found among {len(source.tree.images):,} "
        f"images and {summary(source, files) or 'no other files'}"
    )
