"""VOC's XML, as LabelImg, Roboflow and VOC itself write it. Boxes teach tags alone."""

from pathlib import Path
from xml.etree import ElementTree

from everseg_cascade.errors import Error, UnreadableError
from everseg_datasets.drawing import BOXES_ALONE
from everseg_datasets.formats.voc import image_lists
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.text import read_bytes, read_lines


def read(source: Source) -> Draft | None:
    files = source.candidates(".xml")
    if not any(map(_is_annotation, files)):
        return None
    entries = []
    for file in _chosen(source, files):
        with source.report.gathering(file):
            root = _parse(file)
            if root.tag == "annotation":
                entries.append(_read_entry(source, file, root))
    for name in source.classes:
        source.report.warn(BOXES_ALONE, name)
    return Draft("voc-boxes", entries)


def _chosen(source: Source, files: list[Path]) -> list[Path]:
    lists = image_lists(source, files[0].parent.parent / "ImageSets" / "Main")
    if not lists:
        return source.choose(files, source.split_of)
    by_id = {file.stem: file for file in files}
    chosen = []
    for listed in source.choose(lists, lambda file: file.stem):
        with source.report.requiring(listed):
            for _, image_id in read_lines(listed):
                if image_id in by_id:
                    chosen.append(by_id[image_id])
                else:
                    source.report.fault(listed, f"{image_id!r} has no XML file")
    return chosen


def _read_entry(source: Source, file: Path, root: ElementTree.Element) -> Entry:
    tags = set()
    for item in root.iterfind("object"):
        name = source.declare(item.findtext("name", ""))
        if item.findtext("difficult", "").strip() != "1":  # As in VOC's own lists of tags.
            tags.add(name)
    # `filename` goes stale when files are renamed, so the file's own name comes first.
    try:
        image = source.tree.find_image(file.stem, [file.parent])
    except Error:
        image = source.tree.find_image(root.findtext("filename") or file.stem, [file.parent])
    return Entry(image, tags=frozenset(tags))


def _is_annotation(file: Path) -> bool:
    try:
        return _parse(file).tag == "annotation"
    except (Error, OSError):
        return False


def _parse(file: Path) -> ElementTree.Element:
    # ElementTree loads no outside entities, and expat caps the expansion of inner ones.
    try:
        return ElementTree.fromstring(read_bytes(file))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UnreadableError(f"the file is not valid XML: {error}") from error
