"""Good and defective parts, as MVTec AD and VisA lay them out. All defects form one class."""

from pathlib import Path

from everseg_core.errors import ParameterError
from everseg_core.names import name_key
from everseg_datasets.legends import legend_of_class, survey
from everseg_datasets.mask_files import MaskFile
from everseg_datasets.report import listing
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.splits import UNSPLIT, is_split, role_of

_DEFAULT_NAME = "defect"

_Masks = dict[tuple[str, str], Path]
"""Masks, keyed by their photo's folder and stem."""


def read_mvtec(source: Source) -> Draft | None:
    """`train/good`, `test/good` and `test/FAULT`, with masks in `ground_truth/FAULT`."""
    photos = [image for image in source.tree.images if is_split(image.parent.parent.name)]
    training = [image for image in photos if role_of(image.parent.parent.name) == "train"]
    if source.file or {name_key(image.parent.name) for image in training} != {"good"}:
        return None
    root = _only_product({image.parents[2] for image in photos}, source)
    masks = {
        (mask.parent.name, mask.stem.removesuffix("_mask")): mask
        for mask in source.tree.images
        if mask.parent.parent == root / "ground_truth"
    }
    _claim_masks(source, photos, masks)
    chosen = source.choose(photos, lambda image: image.parent.parent.name)
    return _draft("mvtec", source, chosen, "good", masks)


def read_visa(source: Source) -> Draft | None:
    """`Images/Normal` and `Images/Anomaly`, with masks in `Masks/Anomaly`. It has no splits."""
    kinds = {("Images", "Normal"), ("Images", "Anomaly")}
    photos = [image for image in source.tree.images if image.parts[-3:-1] in kinds]
    if source.file or not any(image.parent.name == "Normal" for image in photos):
        return None
    root = _only_product({image.parents[2] for image in photos}, source)
    masks = {
        (mask.parent.name, mask.stem): mask
        for mask in source.tree.images
        if mask.parent.parent == root / "Masks"
    }
    _claim_masks(source, photos, masks)
    source.claim(file for file in source.tree.files if file.name == "image_anno.csv")
    return _draft("visa", source, source.choose(photos, lambda _: UNSPLIT), "normal", masks)


def _only_product(roots: set[Path], source: Source) -> Path:
    if len(roots) > 1:
        shown = listing(sorted(map(source.report.show, roots)), 20)
        raise ParameterError(f"the dataset has several products; give one of the folders {shown}")
    return next(iter(roots))


def _claim_masks(source: Source, photos: list[Path], masks: _Masks) -> None:
    """Claim the masks that have photos. The others stay unclaimed, so the user is warned."""
    source.claim(filter(None, (masks.get((photo.parent.name, photo.stem)) for photo in photos)))


def _draft(format: str, source: Source, photos: list[Path], good: str, masks: _Masks) -> Draft:
    if len(source.names) > 1:
        raise ParameterError("all the defects of these parts form one class: give one --class")
    name = source.declare(source.names[0] if source.names else _DEFAULT_NAME)
    faulty = {
        p: masks.get((p.parent.name, p.stem)) for p in photos if name_key(p.parent.name) != good
    }
    legend = legend_of_class(name, survey([mask for mask in faulty.values() if mask]))
    entries = [Entry(photo) for photo in photos if photo not in faulty]
    for photo, mask in faulty.items():
        if masks and not mask:
            source.report.warn("faulty parts with no mask are left out", photo)
        entries.append(Entry(photo, MaskFile(mask, legend) if mask else None, frozenset([name])))
    return Draft(format, entries, has_good_parts=True)
