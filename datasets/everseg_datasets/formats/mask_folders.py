"""Images and mask images, told apart by their folders or their names and paired by name."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from everseg_cascade.classes.names import name_key
from everseg_datasets.label_maps import is_label_map
from everseg_datasets.legends import find_legend
from everseg_datasets.mask_files import MaskFile
from everseg_datasets.report import listing
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.splits import role_of

_MASK_WORD = re.compile(
    r"masks?|labels?|annotations?|ann|annot|gts?|groundtruths?|truths?|seg|segs|segmentations?"
)
_IMAGE_WORD = re.compile(r"images?|imgs?|photos?|frames?|originals?|rgb|jpe?g|png|tiff?|ground")
_WORDS = re.compile(r"(?:train|val|test)(?=annot)|[^\W\d_]+|\d+")

_Key = tuple[str, ...]


def read(source: Source) -> Draft | None:
    if not source.tree.images or (source.file and not is_label_map(source.file)):
        return None
    top = len(Path(os.path.commonpath([image.parent for image in source.tree.images])).parts)
    masks = _find_masks(source.tree.images, top)
    images = sorted(set(source.tree.images).difference(masks))
    matches = _match(source, masks, images, top)
    # "mask" beside "face" is a folder per class. Beside "images" it is masks, even if misnamed.
    named = any(_has(_IMAGE_WORD, image.parts[top:-1]) for image in images)
    if not masks or not (named or any(matches.values())):
        return None

    pairs: dict[Path, list[Path]] = defaultdict(list)
    for mask in source.choose(masks, lambda mask: source.split_of([*matches[mask], mask][0])):
        if len(matches[mask]) == 1:
            pairs[matches[mask][0]].append(mask)
        elif matches[mask]:
            source.report.fault(mask, f"it fits {listing(map(source.report.show, matches[mask]))}")
        else:
            source.report.fault(mask, "no image has a name that fits this mask")
    folders = {image.parent for image in pairs}
    matched = {image for found in matches.values() for image in found}
    for image in images:
        if image.parent in folders and image not in matched:
            source.report.warn("images with no mask are left out", image)
        elif len(pairs.get(image, ())) > 1:
            shown = listing(map(source.report.show, pairs.pop(image)))
            source.report.fault(image, f"it has several masks: {shown}")
    if not pairs:
        return Draft("masks", [])
    legend = find_legend(source, [mask for (mask,) in pairs.values()])
    return Draft("masks", [Entry(i, MaskFile(mask, legend)) for i, (mask,) in pairs.items()])


def _find_masks(files: list[Path], top: int) -> list[Path]:
    """`top` is the number of leading path parts that all `files` share."""
    jpegs = {file.with_suffix("") for file in files if file.suffix.lower() in {".jpg", ".jpeg"}}
    signs: list[Callable[[Path], bool]] = [
        lambda file: _has(_MASK_WORD, file.parts[top:-1]),
        lambda file: _has(_MASK_WORD, [file.stem]),
        lambda file: file.suffix.lower() == ".png" and file.with_suffix("") in jpegs,
    ]
    found = [[file for file in files if sign(file)] for sign in signs]
    # A few names that happen to hold such a word do not make a folder of photos into masks.
    plausible = [found[0], *(masks for masks in found[1:] if len(masks) >= len(files) / 5)]
    return next((masks for masks in plausible if 0 < len(masks) < len(files)), [])


def _match(
    source: Source, masks: list[Path], images: list[Path], top: int
) -> dict[Path, list[Path]]:
    """The images that each mask could belong to, by the strictest rule that finds any."""

    def keys(file: Path, *, trimmed: bool = False) -> list[tuple[object, _Key]]:
        stems = [(name_key(file.stem),), _plain_words([file.stem])]
        if trimmed:  # CamVid's `_L`, DRIVE's `_manual1`: any one ending of its own.
            stem = re.sub(r"[_\-. ][^\W\d_][^\W_]*$", "", file.stem)
            stems += [(name_key(stem),), _plain_words([stem])]
        places = [_plain_words(file.parts[top:-1]), role_of(source.split_of(file))]
        return [(place, stem) for stem in stems for place in places]

    index: dict[tuple[object, _Key], list[Path]] = defaultdict(list)
    for image in images:
        # The last key lets one folder of masks serve the images of every split.
        for key in {*keys(image), (None, _plain_words([image.stem]))}:
            index[key].append(image)
    return {
        mask: next((index[key] for key in keys(mask, trimmed=True) if key in index), [])
        for mask in masks
    }


def _words(names: Iterable[str]) -> list[str]:
    return [word for name in names for word in _WORDS.findall(name_key(name))]


def _has(pattern: re.Pattern[str], names: Iterable[str]) -> bool:
    return any(map(pattern.fullmatch, _words(names)))


def _plain_words(names: Iterable[str]) -> _Key:
    """What is left to tell files apart, without the words for "image" and "mask"."""
    return tuple(
        word
        for word in _words(names)
        if not (_MASK_WORD.fullmatch(word) or _IMAGE_WORD.fullmatch(word))
    )
