"""VOC's XML, as LabelImg, Roboflow, LabelMe's web tool and VOC itself write it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from everseg_core.arrays import Points
from everseg_core.errors import Error, UnreadableError
from everseg_core.media.photo import Size, naming
from everseg_datasets.accounting import head
from everseg_datasets.documents import read_xml, xml_root
from everseg_datasets.drawing import Drawing, Mark, drawings_to_draft
from everseg_datasets.formats.voc import image_lists, listed_ids, tag_lists
from everseg_datasets.shapes import Polygon, rectangle, to_points
from everseg_datasets.source import Draft, Source

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_UNREAD_SHAPES = ("segm", "mask", "segmentation", "polyline", "ellipse", "circle")


def read_polygons(source: Source) -> Draft | None:
    """Like `read`, but only if some object has a polygon, since polygons outrank tag lists."""
    outlined = any("<polygon" in head(file) for file in source.candidates(".xml"))
    return read(source) if outlined or source.format else None


def read(source: Source) -> Draft | None:
    files = source.candidates(".xml")
    # Include broken files, which are probably annotations too.
    roots = {file: xml_root(file) for file in files}
    if "annotation" not in roots.values():
        return None
    files = [file for file in files if roots[file] in {"annotation", None}]
    source.claim(files)
    outlined = False

    def drawings() -> Iterator[Drawing]:
        nonlocal outlined
        for file in dict.fromkeys(_chosen(source, files)):
            with source.report.gathering(file):
                drawing = _read_file(source, file)
                outlined = outlined or bool(drawing.marks)
                yield drawing

    entries = drawings_to_draft("voc-xml", drawings(), source).entries
    if outlined:
        return Draft("voc-xml", entries)
    # Photos are often resized after boxing. Their tags are still right.
    return Draft("voc-boxes", [replace(entry, needs_fit=False) for entry in entries])


def _chosen(source: Source, files: list[Path]) -> list[Path]:
    folder = files[0].parent.parent / "ImageSets" / "Main"
    marked = {file for _, _, file in tag_lists(source, folder)}
    lists = [file for file in image_lists(source, folder) if file not in marked]
    if not lists:
        return source.choose(files, source.split_of)
    source.claim(lists)
    by_id = {file.stem: file for file in files}
    chosen = []
    for listed in source.choose(lists, lambda file: file.stem):
        with source.report.requiring(listed):
            for image_id in listed_ids(listed, by_id):
                if image_id in by_id:
                    chosen.append(by_id[image_id])
                else:
                    source.report.fault(listed, f"{image_id!r} has no XML file")
    return chosen


def _read_file(source: Source, file: Path) -> Drawing:
    root = read_xml(file)
    sides = [root.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    stated = all(re.fullmatch(r"[1-9]\d{0,8}", side) for side in sides)
    drawing = Drawing(
        _find_image(source, file, root), file, Size(*map(int, sides)) if stated else None
    )
    for number, item in enumerate(root.iterfind("object"), 1):
        if item.findtext("deleted", "").strip() != "1":
            with naming(title := f"object {number}"):
                _add(source, drawing, item, title)
    return drawing


def _add(source: Source, drawing: Drawing, item: Element, title: str) -> None:
    meaning = source.meaning(item.findtext("name", ""))
    polygons = [
        Polygon(_points(p)) for p in item.iterfind("polygon") if len(p) or (p.text or "").strip()
    ]
    if polygons and item.findtext("type", "").strip() == "bounding_box":
        drawing.add_box(meaning, polygons[0], title)
    elif polygons:
        drawing.add(Mark(meaning, polygons, title))
    elif unread := [tag for tag in _UNREAD_SHAPES if item.find(tag) is not None]:
        raise UnreadableError(f"cannot draw a <{unread[0]}>; export the dataset as COCO")
    elif item.findtext("difficult", "").strip() != "1":  # VOC's tag lists skip these too.
        try:
            corners = to_points([item.findtext(f"bndbox/{name}", "") for name in _CORNERS])
        except UnreadableError:
            drawing.tag(meaning)
            source.report.warn("objects with no readable box count only as tags", drawing.file)
        else:
            drawing.add_box(meaning, Polygon(rectangle(corners)), title)


def _points(polygon: Element) -> Points:
    """Read points from `<x1>`, `<y1>` and so on, or from `<pt>`s with an `<x>` and a `<y>`."""
    xs, ys = (
        [node.text or "" for node in polygon.iter() if re.fullmatch(rf"{axis}\d*", node.tag)]
        for axis in "xy"
    )
    if not xs or len(xs) != len(ys):
        raise UnreadableError("its polygon is not pairs of <x> and <y>")
    return to_points(list(zip(xs, ys, strict=True)))


def _find_image(source: Source, file: Path, root: Element) -> Path:
    near = [file.parent, file.parent.parent / "JPEGImages", file.parent.parent / "images"]
    # `filename` goes stale when files are renamed, so the file's own name comes first.
    try:
        return source.tree.find_image(file.stem, near)
    except Error:
        return source.tree.find_image(root.findtext("filename") or file.stem, near)
