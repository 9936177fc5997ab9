"""Mask layouts that names cannot pair: one folder an image, or several folders of masks."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from everseg_core.errors import ConflictError, Error
from everseg_core.names import name_key
from everseg_datasets.label_maps import is_label_map
from everseg_datasets.mask_files import MaskImage, size_if_mask
from everseg_datasets.mask_names import IMAGE_WORD, MASK_WORD, has_word, words
from everseg_datasets.report import listing
from everseg_datasets.source import Source
from everseg_datasets.splits import is_split
from everseg_datasets.tree import Tree, is_image, is_junk, spread

_SAMPLE_SIZE = 8
_MAX_MASK_COLOURS = 64


def match_by_folder(
    masks: Sequence[Path], images: Sequence[Path], by_name: Mapping[Path, list[Path]], top: int
) -> dict[Path, list[Path]] | None:
    """Match masks to images if each image has its own folder that holds its masks. Else None."""
    within: dict[Path, list[Path]] = defaultdict(list)
    for image in images:
        for folder in image.parents[: len(image.parts) - top]:
            within[folder].append(image)
    homes = {mask: next(f for f in mask.parents if f in within) for mask in masks}
    folders = set(homes.values())
    if any(len(within[folder]) > 1 for folder in folders):
        return None
    # A dataset or a split with a single image is not that image's own folder.
    is_own = len(folders) > 1 and not any(is_split(folder.name) for folder in folders)
    if not is_own and (any(by_name.values()) or not _is_named_alike(folders, within)):
        return None
    return {mask: within[home] for mask, home in homes.items()}


def are_numbered(masks: Sequence[Path]) -> bool:
    """Whether the masks' names are only hashes or counters, and name no class."""
    stems = [name_key(mask.stem) for mask in masks]
    if "class" in words(stems):
        return False
    alone = sum(count == 1 for count in Counter(stems).values())
    kinds = Counter(re.sub(r"[\d\W_]+", "", stem) for stem in stems)
    is_counted = len(kinds) == 1
    return is_counted or (alone > 0.8 * len(stems) and len(kinds) > 0.6 * len(stems))


def refuse_rival_folders(source: Source, pairs: Mapping[Path, list[Path]]) -> None:
    """Ask the user to choose if most images have a mask in each of several folders."""
    rivals = Counter(tuple(sorted({mask.parent for mask in masks})) for masks in pairs.values())
    if sum(count for folders, count in rivals.items() if len(folders) > 1) <= len(pairs) / 2:
        return
    folders = max((folders for folders in rivals if len(folders) > 1), key=rivals.__getitem__)
    if source.tree.confined:
        way = "leave only one of them in the zip, or unpack it and give that folder as the dataset"
    else:
        way = f"give the one to read as the dataset: {' or '.join(map(str, folders))}"
    shown = listing(f"{source.report.show(folder)}/" for folder in folders)
    raise ConflictError(f"each image has several masks, in {shown}; {way}")


def around_masks(folder: Path) -> Tree | None:
    """If `folder` holds only masks, return the dataset around it, minus other mask folders."""
    # masks/, masks/a/, or masks/a/train/
    named = [f for f in (folder, *folder.parents[:2]) if has_word(MASK_WORD, [f.name])]
    own = _images_in(folder) if named else []
    if not own or not all(map(_is_mask, spread(own, _SAMPLE_SIZE))):
        return None
    tree = Tree(named[0].parent, confined=False)

    def is_wanted(file: Path) -> bool:
        if not is_image(file):
            return is_label_map(file) or file.suffix.lower() in {".yaml", ".yml"}
        return file.is_relative_to(folder) or not has_word(MASK_WORD, tree.folders_of(file)[:2])

    tree.keep(is_wanted)
    return tree if len(tree.images) > len(own) else None


def _images_in(folder: Path) -> list[Path]:
    """The images under `folder`, or none if it has its own subfolders for images or masks."""
    files = [file for file in folder.rglob("*") if is_image(file) and not is_junk(file.name)]
    inner = {part for file in files for part in file.relative_to(folder).parts[:-1]}
    is_whole = has_word(MASK_WORD, inner) or has_word(IMAGE_WORD, inner)
    return [] if is_whole else sorted(files)


def _is_mask(file: Path) -> bool:
    try:
        return bool(size_if_mask(file)) or len(MaskImage.from_path(file).areas) <= _MAX_MASK_COLOURS
    except Error:
        return False


def _is_named_alike(folders: set[Path], within: Mapping[Path, list[Path]]) -> bool:
    return all(name_key(folder.name) == name_key(within[folder][0].stem) for folder in folders)
