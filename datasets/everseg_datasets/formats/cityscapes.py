"""Cityscapes: `gtFine/*_labelIds.png` beside `leftImg8bit/`, with its fixed table of ids."""

import re
from pathlib import Path

from everseg_datasets.legends import VOID_INDEX, find_label_maps, find_legends
from everseg_datasets.mask_files import Legend, MaskFile
from everseg_datasets.roles import Meaning, Role
from everseg_datasets.source import Draft, Entry, Source

# The classes from id 7 on. Lower ids are void: unlabelled, the ego vehicle and so on.
CLASSES = (
    *("road", "sidewalk", "parking", "rail track", "building", "wall", "fence", "guard rail"),
    *("bridge", "tunnel", "pole", "polegroup", "traffic light", "traffic sign", "vegetation"),
    *("terrain", "sky", "person", "rider", "car", "truck", "bus", "caravan", "trailer", "train"),
    *("motorcycle", "bicycle"),
)
_FIRST_CLASS = 7
# `labelTrainIds` gives these classes 255, and numbers the others from 0.
_UNSCORED = {
    "parking",
    "rail track",
    "guard rail",
    "bridge",
    "tunnel",
    "polegroup",
    "caravan",
    "trailer",
}
# Instance ids start at 1000 times the class id. A smaller id marks a crowd region.
_CROWDS = range(1000)
_MASK = re.compile(r"(.+)_gt(Fine|Coarse)_label(Train)?Ids")


def read(source: Source) -> Draft | None:
    found = {mask: match for mask in source.tree.images if (match := _MASK.fullmatch(mask.stem))}
    if not found or source.file:
        return None
    kind = "Fine" if any(match[2] == "Fine" for match in found.values()) else "Coarse"
    ids = None if any(match[3] is None for match in found.values()) else "Train"
    masks = {mask: match[1] for mask, match in found.items() if match.group(2, 3) == (kind, ids)}
    objects = {m: m.with_stem(f"{name}_gt{kind}_instanceIds") for m, name in masks.items()}
    source.claim([*masks, *objects.values()])
    chosen = source.choose(masks, source.split_of)
    legends = _legends(source, chosen, train_ids=ids is not None)
    entries = []
    for mask in chosen:
        with source.report.gathering(mask):
            image = source.tree.find_image(f"{masks[mask]}_leftImg8bit.png", [mask.parent])
            numbered = objects[mask] if objects[mask].is_file() else None
            entries.append(Entry(image, MaskFile(mask, legends[mask], numbered, _CROWDS)))
    return Draft("cityscapes", entries)


def _legends(source: Source, masks: list[Path], *, train_ids: bool) -> dict[Path, Legend]:
    # CVAT's export copies the layout, with ids of its own that a label map names.
    if any(find_label_maps(source, masks)):
        return find_legends(source, masks, may_be_instances=False)
    names = [name for name in CLASSES if not (train_ids and name in _UNSCORED)]
    first = 0 if train_ids else _FIRST_CLASS
    meanings: dict[int, Meaning] = dict.fromkeys([*range(first), VOID_INDEX], Role.VOID)
    meanings |= {index: source.declare(name) for index, name in enumerate(names, first)}
    return dict.fromkeys(masks, Legend(meanings))
