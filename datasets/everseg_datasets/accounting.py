"""Finding files that could be labels but were not read, so that none is ignored silently."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from everseg_core.names import name_key
from everseg_datasets.mask_files import size_if_mask, size_of
from everseg_datasets.mask_names import MASK_WORD, has_word, with_shorter_endings, words
from everseg_datasets.report import listing
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import is_split
from everseg_datasets.tree import is_image, spread

# Documents, code, weights and videos. Any other file might hold labels.
_NEVER_LABELS = re.compile(
    r"\.(md|rst|pdf|html|docx?|bib|cff|url|log|cache|py|ipynb|sh|bat|toml|ini|cfg"
    r"|pth?|onnx|weights|safetensors|mp4|mov|avi|mkv|webm|xmp|aae)"
)
_PROSE = re.compile(r"readme|licen[cs]e|copying|citation|changelog|credits", re.IGNORECASE)
_TEXT = frozenset([".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xml", ".yaml", ".yml", ".txt"])
_PACKED_LABELS = re.compile(
    r"\.(np[yz]|mat|h5|hdf5|nii|gz|nrrd|pkl|parquet|arrow|xlsx?|ods|(tf)?record|geojson|shp|roi"
    r"|p[gb]m|gpkg|kml|qpdata|ndpa)"
)
_ARCHIVES = frozenset([".zip", ".tar", ".7z", ".rar"])
_GEOMETRY = re.compile(
    r"""["'<](polygons?|segmentation|bbox|bndbox|points|shapes|regions|annotations|rle)["'> ]"""
)
_NUMBER = re.compile(r"\d+(?![^\W_])")
_LOSSY = frozenset([".jpg", ".jpeg", ".jfif", ".mpo", ".heic", ".heif", ".avif"])
_HEAD_BYTES = 2**18
_SAMPLE_SIZE = 24


def name_the_unread(source: Source, draft: Draft) -> None:
    """Warn of every file that could be a label, and that the reader did not claim."""
    if source.file is not None:
        return  # The user named one file, so its neighbours do not matter.
    read = {entry.image for entry in draft.entries}
    stems = {name_key(image.stem) for image in read}

    def could_be_mask(image: Path) -> bool:
        named = has_word(MASK_WORD, [*source.tree.folders_of(image), image.stem])
        first = re.split(r"[_\-. ](?=[^_\-. ]*$)", name_key(image.stem))[0]
        paired = image.suffix.lower() not in _LOSSY and {name_key(image.stem), first} & stems
        return bool(named or paired) and not source.is_in_another_split(image)

    images = [i for i in source.tree.images if i not in read and i not in source.claimed]
    if unread := [*unread_files(source), *filter(could_be_mask, images)]:
        source.report.warn(
            f"read as {draft.format} (--format chooses another reader), "
            f"which leaves out these files that could be labels: {summary(source, unread)}"
        )


def unread_files(source: Source) -> list[Path]:
    """The unclaimed files that are not images and could be labels."""
    return [
        file
        for file in source.tree.files
        if file not in source.claimed
        and not is_image(file)
        and not _NEVER_LABELS.fullmatch(file.suffix.lower())
        and not _PROSE.match(file.name)
    ]


def summary(source: Source, files: Sequence[Path]) -> str:
    """List file names for a message. Many files of one type in a folder become one pattern."""
    groups: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        groups[file.with_name(f"*{file.suffix}")].append(file)
    names: list[str] = []
    for pattern, group in groups.items():
        if len(group) > 6:
            names.append(f"{source.report.show(pattern)} ({len(group):,} files)")
        else:
            names += map(source.report.show, group)
    return listing(names, 30)


def annotation_files(source: Source) -> list[Path]:
    """The unread files that look like annotations of the images, by name, type or content."""
    stems = {name_key(image.stem) for image in source.tree.images}
    # A short stem, such as a number, could match anything.
    names = {stem for stem in stems if len(stem) > 3} | {
        name_key(i.name) for i in source.tree.images
    }

    def is_annotation(file: Path) -> bool:
        suffix = file.suffix.lower()
        if _PACKED_LABELS.fullmatch(suffix):
            return True
        if suffix in _ARCHIVES:
            is_namesake = not stems.isdisjoint(
                name_key(one.name) for one in [file.with_suffix(""), *with_shorter_endings(file)]
            )
            return is_namesake or ".roi" in head(file)
        if suffix not in _TEXT or (suffix == ".txt" and is_split(file.stem)):
            return False
        if name_key(file.stem) in stems or name_key(file.stem) in names:
            return True
        text = name_key(head(file))
        mentions = not names.isdisjoint(re.findall(r"[^\s\"',;<>/\\|=]+", text))
        mentions = mentions or not names.isdisjoint(re.split(r"[\r\n\t\"',;<>/\\|=]+", text))
        return mentions or _GEOMETRY.search(text) is not None

    return list(filter(is_annotation, unread_files(source)))


def likely_masks(source: Source) -> list[Path]:
    """A sample of the images that look like masks and are named so or pair up with photos."""
    images = source.tree.images
    named = [image for image in images if has_word(MASK_WORD, source.tree.folders_of(image))]
    probed = spread(named, _SAMPLE_SIZE)
    if len(masks := list(filter(size_if_mask, probed))) > len(probed) / 2:
        return masks

    namesakes: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for image in images:
        parts = words([image.stem])
        # The 8 in `leftImg8bit` is not an image number.
        numbers = _NUMBER.findall(image.stem) or filter(str.isdecimal, parts)
        namesakes[tuple(numbers) or tuple(parts[:1])].append(image)
        namesakes[("/", *source.tree.folders_of(image))].append(image)
    # Keep groups that share a name, and small folders that may hold one photo and its masks.
    groups = [g for key, g in namesakes.items() if len(g) > 1 and (key[:1] != ("/",) or len(g) < 6)]
    masks = []
    for group in spread(groups, _SAMPLE_SIZE):
        sizes = {image: size_if_mask(image) for image in spread(group, 4)}
        photos = {size_of(image) for image, size in sizes.items() if size is None}
        masks += [image for image, size in sizes.items() if size and size in photos][:1]
    return masks if len(masks) >= len(spread(groups, _SAMPLE_SIZE)) / 3 else []


def head(file: Path) -> str:
    """The start of a file as text, for recognising its format. Empty if it cannot be read."""
    try:
        with file.open("rb") as opened:
            return opened.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="replace")
    except OSError:
        return ""
