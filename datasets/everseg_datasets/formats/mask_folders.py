"""Images and mask images, told apart by their folders or their names and paired by name."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath

from everseg_core.names import name_key
from everseg_datasets.formats.foreign import refuse_foreign
from everseg_datasets.label_maps import agreed_map, find_configs, is_label_map, read_label_map
from everseg_datasets.legends import find_label_maps, find_legends, legend_of_class, survey
from everseg_datasets.mask_files import MaskFile, MaskFiles, NoMask, size_if_mask
from everseg_datasets.mask_layouts import are_numbered, match_by_folder, refuse_rival_folders
from everseg_datasets.mask_names import (
    GOOD_FOLDER,
    IMAGE_WORD,
    MASK_WORD,
    PICTURE_WORD,
    class_in_path,
    has_word,
    match_images,
    with_shorter_endings,
    words,
)
from everseg_datasets.report import listing
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.splits import role_of
from everseg_datasets.tree import spread

_Pairs = dict[Path, list[Path]]
"""Each image's masks."""


def read(source: Source) -> Draft | None:
    files = source.tree.images
    if not files or (source.file and not (is_label_map(source.file) or find_configs(source))):
        return None
    top = len(Path(os.path.commonpath([file.parent for file in files])).parts)
    pictures = {f for f in files if has_word(PICTURE_WORD, [*f.parts[top:-1], f.stem])}
    # If such a word is in every name, it distinguishes nothing, so try again with all files.
    masks = _find_masks(source, [file for file in files if file not in pictures], top)
    if not masks:
        masks, pictures = _find_masks(source, files, top), set()
    images = sorted(set(files).difference(masks, pictures))
    matches = match_images(source, masks, images, top)
    by_folder = match_by_folder(masks, images, matches, top) if masks and images else None
    matches = by_folder or matches
    # "mask" beside "face" is a class folder. Beside "images" it holds masks, even unmatched ones.
    named = any(has_word(IMAGE_WORD, image.parts[top:-1]) for image in images)
    if not masks or not (named or any(matches.values())):
        return None
    refuse_foreign(source, masks)
    source.claim(masks)

    pairs = _pair(source, matches)
    negatives = _without_masks(source, images, matches, pairs)
    is_numbered = by_folder is not None and are_numbered(masks)
    entries = _entries(source, pairs, matches, top, is_numbered=is_numbered)
    return Draft("masks", entries and [*entries, *(Entry(i, NoMask(i)) for i in negatives)])


def _entries(
    source: Source,
    pairs: _Pairs,
    matches: Mapping[Path, list[Path]],
    top: int,
    *,
    is_numbered: bool,
) -> list[Entry]:
    if classes := _classes_in_paths(source, matches, top, by_stem=not is_numbered):
        return _entries_by_class(source, pairs, classes)
    refuse_rival_folders(source, pairs)
    if _has_a_file_an_object(pairs):
        return _entries_by_object(source, pairs)
    for image in [image for image, found in pairs.items() if len(found) > 1]:
        shown = listing(map(source.report.show, pairs.pop(image)))
        source.report.fault(image, f"it has several masks: {shown}")
    if not pairs:
        return []
    legends = find_legends(source, [mask for (mask,) in pairs.values()])
    return [Entry(i, MaskFile(mask, legends[mask])) for i, (mask,) in pairs.items()]


def _find_masks(source: Source, files: list[Path], top: int) -> list[Path]:
    """Pick out the masks. `top` is the number of leading path parts that all `files` share."""
    jpegs = {file.with_suffix("") for file in files if file.suffix.lower() in {".jpg", ".jpeg"}}
    stated = {
        PureWindowsPath(str(c.get("masks_dir", ""))).name for c in find_configs(source).values()
    }

    def ends_a_photos_name(file: Path) -> bool:
        beside = file.suffix.lower() == ".png" and not jpegs.isdisjoint(with_shorter_endings(file))
        return beside and size_if_mask(file) is not None

    # Each test, with the share of files that it must match. The share stops a few chance file names
    # from turning photos into masks.
    signs: list[tuple[Callable[[Path], bool], float]] = [
        (lambda file: not stated.isdisjoint(file.parts[top:-1]), 0),
        (lambda file: has_word(MASK_WORD, file.parts[top:-1]), 0),
        (lambda file: has_word(MASK_WORD, [file.stem]), 0.2),
        (lambda file: file.suffix.lower() == ".png" and file.with_suffix("") in jpegs, 0.2),
        (ends_a_photos_name, 0.2),
        (lambda file: source.format is not None and size_if_mask(file) is not None, 0),
    ]
    for sign, share in signs:
        masks = list(filter(sign, files))
        if masks and share * len(files) <= len(masks) < len(files):
            return masks
    return []


def _pair(source: Source, matches: Mapping[Path, list[Path]]) -> _Pairs:
    pairs: _Pairs = defaultdict(list)
    for mask in source.choose(matches, lambda mask: source.split_of([*matches[mask], mask][0])):
        if len(matches[mask]) == 1:
            pairs[matches[mask][0]].append(mask)
        elif matches[mask]:
            source.report.fault(
                mask,
                "its name matches several images: "
                f"{listing(map(source.report.show, matches[mask]))}",
            )
        else:
            source.report.fault(mask, "no image has a name that fits this mask")
    return dict(pairs)


def _without_masks(
    source: Source, images: list[Path], matches: Mapping[Path, list[Path]], pairs: _Pairs
) -> list[Path]:
    """Return the unmasked images in a `good` folder as negatives, and warn about the others."""
    matched = {image for found in matches.values() for image in found}
    source.claim(matched)
    roles, negatives = {role_of(source.split_of(image)) for image in pairs}, []
    for image in images:
        if image in matched or source.is_in_another_split(image):
            continue
        is_good = any(map(GOOD_FOLDER.fullmatch, source.tree.folders_of(image)))
        if is_good and role_of(source.split_of(image)) in roles:
            negatives.append(image)
        else:
            advice = "put them in a folder good/ of the same split if they hold no class"
            source.report.warn(f"images with no mask are left out ({advice})", image)
    if negatives:
        folders = sorted({f"{source.report.show(image.parent)}/" for image in negatives})
        source.report.warn(f"the images with no mask in {listing(folders)} are taken as negatives")
    return negatives


def _classes_in_paths(
    source: Source, matches: Mapping[Path, list[Path]], top: int, *, by_stem: bool
) -> dict[Path, str] | None:
    """Each mask's class, if its folder or its name's ending gives it. Otherwise None."""
    images = {mask: found[0] for mask, found in matches.items() if len(found) == 1}
    asked = set(map(name_key, source.names))
    added = {
        mask: class_in_path(mask if by_stem else mask.with_stem(image.stem), image, top)
        for mask, image in images.items()
    }
    # Folders that the images share may be places or dates, so they count only if the user names
    # one.
    for classes in added, {mask: class_in_path(mask, None, top) for mask in images}:
        names = set(map(name_key, classes.values())) - {""}
        if len(names) > 1 and asked & names:
            return classes
    folders, names = names, set(map(name_key, added.values())) - {""}
    if len(names) < 2:
        is_unclear = len(folders) > 1 and by_stem and not asked
        if is_unclear and not any(find_label_maps(source, list(images))):
            source.report.warn(
                f"the folders {listing(sorted(folders))} are not taken as classes; "
                "if they are, name them with --class"
            )
        return None
    if maps := next(filter(None, find_label_maps(source, list(images))), None):
        _, rows = agreed_map(source, maps, read_label_map)
        if names.isdisjoint(name_key(row.name) for row in rows):
            return None
    if any(len(used - {0}) > 1 for used in survey(spread(list(images), 60))):
        return None
    if len(asked) == 1 and len(set(images.values())) == len(images):
        source.report.warn(
            f"the masks' paths name {listing(sorted(names))}, and all are taken as "
            f"{source.names[0]!r}; if they are different classes, leave out --class"
        )
        return None
    return added


def _has_a_file_an_object(pairs: _Pairs) -> bool:
    """Whether each mask is one object: binary, and numbered or in its image's own folder."""
    owners = Counter(folder for masks in pairs.values() for folder in {m.parent for m in masks})
    several = [masks for masks in pairs.values() if len(masks) > 1]

    def are_objects(masks: list[Path]) -> bool:
        numbers = {tuple(filter(str.isdecimal, words([mask.stem]))) for mask in masks}
        is_own = len(pairs) > 1 and owners[masks[0].parent] == 1
        is_apart = len(numbers) == len(masks) or (is_own and are_numbered(masks))
        return len({mask.parent for mask in masks}) == 1 and is_apart

    if not several or not all(map(are_objects, several)):
        return False
    probed = spread([mask for masks in several for mask in masks], 60)
    return all(len(used - {0}) <= 1 for used in survey(probed))


def _entries_by_object(source: Source, pairs: _Pairs) -> list[Entry]:
    legends = find_legends(source, [mask for masks in pairs.values() for mask in masks])
    source.report.warn("each mask file is taken as one object")
    return [
        Entry(image, MaskFiles([MaskFile(m, legends[m]) for m in masks], has_instances=True))
        for image, masks in pairs.items()
    ]


def _entries_by_class(source: Source, pairs: _Pairs, classes: Mapping[Path, str]) -> list[Entry]:
    by_class: dict[str, list[Path]] = defaultdict(list)
    for image, masks in list(pairs.items()):
        for mask in masks:
            if classes[mask]:
                by_class[classes[mask]].append(mask)
            else:
                source.report.fault(mask, "the other masks' paths name a class, but not this one's")
                pairs.pop(image, None)
    legends = {
        name: legend_of_class(source.meaning(name), survey(masks))
        for name, masks in sorted(by_class.items())
    }
    source.report.warn("classes are named by their masks' folders or endings")
    # Files count as instances only if every class has several files in some image.
    apart = all(
        any(sum(classes[mask] == name for mask in masks) > 1 for masks in pairs.values())
        for name in by_class
    )
    return [
        Entry(image, MaskFiles([MaskFile(mask, legends[classes[mask]]) for mask in masks], apart))
        for image, masks in pairs.items()
    ]
