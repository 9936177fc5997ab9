"""PASCAL VOC, and the exports of CVAT and LabelMe that copy it: masks, or lists of tags."""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from everseg_core.errors import Error, NotFoundError, ParameterError, UnreadableError
from everseg_core.names import name_key
from everseg_datasets.label_maps import Row, is_label_map
from everseg_datasets.legends import (
    VOID_INDEX,
    find_label_maps,
    find_legends,
    legend_of_rows,
    survey,
)
from everseg_datasets.mask_files import MaskFile
from everseg_datasets.report import listing
from everseg_datasets.roles import role_named
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.splits import is_split
from everseg_datasets.text import read_all_lines, read_lines
from everseg_datasets.tree import is_image, spread

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)

# In order of preference: VOC's own masks, SBD's and LabelMe's.
_MASK_FOLDERS = ("SegmentationClass", "SegmentationClassAug", "SegmentationClassPNG")
_PASCAL_ID = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")


def read_masks(source: Source) -> Draft | None:
    root = _find_root(source)
    if root is None:
        return None
    named = source.file.parent.name if source.file else None
    masks: dict[str, Path] = {}
    for folder in reversed(_MASK_FOLDERS):
        masks |= {
            _id(file, root / folder): file for file in source.tree.images_under(root / folder)
        }
    if masks and named != "Main":
        return _read_masks(source, root, masks)
    return None


def listed_ids(file: Path, known: Container[str]) -> Iterator[str]:
    """Yield a list's image ids. A line is an id (even with spaces or #) or starts with a path."""
    for line in read_all_lines(file):
        line = line.strip().strip('"')
        if line in known:
            yield line
        elif line and not line.startswith("#"):
            first = Path(line if is_image(Path(line)) and "/" not in line else line.split()[0])
            yield first.stem if is_image(first) else line


def image_lists(source: Source, folder: Path) -> list[Path]:
    """The lists of image ids in `folder`, or the one that the user named."""
    if source.file is not None and source.file.parent == folder:
        return [source.file]
    return [file for file in source.tree.with_suffix(".txt") if file.parent == folder]


def _find_root(source: Source) -> Path | None:
    if source.file is not None and not (
        source.file.suffix.lower() == ".txt" or is_label_map(source.file)
    ):
        return None
    roots = {
        source.tree.root.joinpath(*folders[:depth])
        for folders in {source.tree.folders_of(file) for file in source.tree.files}
        for depth, name in enumerate(folders)
        if name in {*_MASK_FOLDERS, "ImageSets"}
    }
    if len(roots) > 1:
        shown = listing(map(source.report.show, sorted(roots)))
        raise ParameterError(f"there are several VOC datasets here; give one of {shown}")
    return next(iter(roots), None)


def _read_masks(source: Source, root: Path, masks: dict[str, Path]) -> Draft:
    lists = image_lists(source, root / "ImageSets" / "Segmentation")
    folder = root / "SegmentationObject"
    objects = {_id(file, folder): file for file in source.tree.images_under(folder)}
    source.claim([*lists, *objects.values(), *source.tree.images_under(root / "JPEGImages")])
    source.claim(masks.values())
    ids: dict[str, Path] = dict(masks)
    if lists:
        _warn_of_unlisted(source, lists, masks)
        ids = {}
        for file in source.choose(lists, lambda file: file.stem):
            with source.report.requiring(file):
                ids |= dict.fromkeys(listed_ids(file, masks), file)
    else:
        source.choose([root], lambda _: source.split_of(root / "ImageSets"))

    pairs = []
    for image_id, file in ids.items():
        with source.report.gathering(file):
            if image_id not in masks:
                raise NotFoundError(f"{image_id!r} has no mask in SegmentationClass")
            pairs.append(
                (_find_image(source, root, image_id), masks[image_id], objects.get(image_id))
            )
    if not pairs:
        return Draft("voc", [])
    files = [mask for _, mask, _ in pairs]
    if not any(find_label_maps(source, files)) and _is_pascal(source, list(masks.values())):
        rows = [Row("background"), *map(Row, CLASSES)]
        legends = dict.fromkeys(files, legend_of_rows(source, rows, files))
    else:
        legends = find_legends(source, files, may_be_instances=False)
    return Draft("voc", [Entry(i, MaskFile(m, legends[m], numbered)) for i, m, numbered in pairs])


def _warn_of_unlisted(source: Source, lists: list[Path], masks: dict[str, Path]) -> None:
    listed: set[str] = set()
    for file in lists:
        with suppress(Error, OSError):  # Reported later, if that split is read.
            listed.update(listed_ids(file, masks))
    for image_id, mask in masks.items():
        if image_id not in listed and source.file is None:
            source.report.warn("masks that no split lists are left out", mask)


def _is_pascal(source: Source, masks: Sequence[Path]) -> bool:
    """Whether the masks use PASCAL VOC's classes. Many datasets only borrow its layout."""
    surveyed = survey(spread(masks, 60))
    indices = frozenset[int]().union(*surveyed) - {0, VOID_INDEX}
    if not indices or max(indices) > len(CLASSES):
        return False
    asked = {name_key(name) for name in source.names}
    if indices == {1}:
        return asked == {CLASSES[0]}
    if all(_PASCAL_ID.fullmatch(mask.stem) for mask in masks):
        return True
    # VOC outlines each object with void. A user's own classes count up from 1, with no gaps.
    ringed = sum(VOID_INDEX in used for used in surveyed) > len(surveyed) / 2
    scattered = max(indices) == len(CLASSES) or max(indices) > len(indices) + 1
    fits = asked and asked <= {CLASSES[index - 1] for index in indices}
    if (ringed and scattered) or (fits and (ringed or scattered)):
        source.report.warn(
            "there is no label map, and the masks look like PASCAL VOC's: its names are used"
        )
        return True
    return False


def read_tags(source: Source) -> Draft | None:
    """`Main/<class>_<split>.txt` marks each image 1 (present), -1 or 0 (absent, or difficult)."""
    root = _find_root(source)
    if root is None or not (lists := tag_lists(source, root / "ImageSets" / "Main")):
        return None
    source.claim(one for _, split, file in lists for one in (file, file.with_stem(split)))
    marks: dict[str, dict[str, bool]] = {}
    listed_in: dict[str, Path] = {}
    for name, _, file in source.choose(lists, lambda item: item[1]):
        with source.report.requiring(file):
            name = source.declare(name)
            for number, line in read_lines(file):
                *words, mark = line.rsplit(maxsplit=1)
                if not words or mark not in {"1", "+1", "0", "-1"}:
                    raise UnreadableError(f"line {number} is not an image id and 1, 0 or -1")
                listed_in.setdefault(words[0], file)
                marks.setdefault(words[0], {})[name] = int(mark) == 1
    classes = frozenset(source.classes)
    entries = []
    for image_id, marked in marks.items():
        with source.report.gathering(listed_in[image_id]):
            image = _find_image(source, root, image_id)
            present = frozenset(name for name, there in marked.items() if there)
            entries.append(Entry(image, tags=present, unknown=classes.difference(marked)))
    return Draft("voc-tags", entries)


def tag_lists(source: Source, folder: Path) -> list[tuple[str, str, Path]]:
    """Each tag list's class, split and file. Both names may hold underscores."""
    files = [file for file in source.tree.with_suffix(".txt") if file.parent == folder]
    stems = {file.stem for file in files}
    lists = []
    for file in files:
        cuts = [(file.stem[:i], file.stem[i + 1 :]) for i, c in enumerate(file.stem) if c == "_"]
        fitting = [cut for cut in cuts if cut[1] in stems] or [c for c in cuts if is_split(c[1])]
        for name, split in fitting[:1]:
            if not role_named(name) and source.file in {None, file, file.with_stem(split)}:
                lists.append((name, split, file))
    return lists


def _id(file: Path, folder: Path) -> str:
    return file.relative_to(folder).with_suffix("").as_posix()


def _find_image(source: Source, root: Path, image_id: str) -> Path:
    return source.tree.find_image(f"JPEGImages/{image_id}", [root])
