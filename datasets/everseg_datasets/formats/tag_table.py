"""A spreadsheet of files and their tags: one column of labels, or a 0/1 column for each class."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from everseg_core.errors import ConflictError, Error, UnreadableError
from everseg_core.names import name_key
from everseg_datasets.accounting import head
from everseg_datasets.drawing import Drawing, drawings_to_draft
from everseg_datasets.formats.foreign import FULL_JSON
from everseg_datasets.roles import role_named
from everseg_datasets.shapes import Polygon, rectangle, to_points
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import UNSPLIT, is_split, split_in
from everseg_datasets.text import read_rows

_FILE = re.compile(r"(image|img|file|photo)s?(file)?(name|path|id)?|path")
_LABELS = re.compile(r"(label|tag|class|classe|category|categorie)s?(names?)?")
_LABEL_IDS = re.compile(r"(label|tag|class|category)(id|idx|index)s?")
_SHAPE_TITLE = re.compile(
    r"encodedpixels|.*rle(mask)?|segmentations?|(multi)?polygons?(wkt.*)?|points|wkt|geometry"
    r"|contours?|(mask|annotation)s?(file)?(name|path)?|regionshapeattributes"
)
_BOX_TITLE = re.compile(r"b?box(es)?|boundingbox(es)?")
# The titles of a box's four columns, and whether the last two are its size.
_BOX_COLUMNS = {
    ("xmin", "ymin", "xmax", "ymax"): False,
    ("x1", "y1", "x2", "y2"): False,
    ("left", "top", "right", "bottom"): False,
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"): True,
    ("x", "y", "w", "h"): True,
    ("x", "y", "width", "height"): True,
}
_POINT_TITLE = (
    r"(c|cent(er|re|roid)|pos(ition)?|point|coord|location(center)?)?{}"
    r"(m|c|[uµμ]m|px|pixels?|cent(er|re|roid)|pos(ition)?|coord(inate)?)?"
)
_POINT_COLUMNS = [
    (_POINT_TITLE.format("x"), _POINT_TITLE.format("y")),
    ("(axis|centroid)1", "(axis|centroid)[02]"),
    ("col(umn)?", "row"),
]
"""The titles of a point's two columns."""
_NUMBER = re.compile(r"-?\d[\d.]*")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?!\d{3}$)")
"""Before three digits, a comma could group thousands."""
_NUMBERS = re.compile(rf"[\[(]?{_NUMBER.pattern}([ ,;]+{_NUMBER.pattern}){{3,}}[\])]?$")
# JSON with a shape's keys, a list of points, well-known text, or a long row of numbers.
_SHAPE_CELL = re.compile(
    r"""\s*[\[{].*["'](points|rle|counts|x|choices|\w+labels)["']\s*:|\s*\[\s*[\[(]\s*-?\d"""
    r"|(MULTI)?POLYGON\s*\(|(\d[\d.]* ){7}\d",
    re.DOTALL,
)
_SPLIT = re.compile(r"split|subset|set")
_MARKS = {"1": True, "true": True, "yes": True, "x": True}
_MARKS |= dict.fromkeys(["0", "-1", "false", "no", ""], False)
_PROBED_ROWS = 20

_Cells = list[str]


@dataclass(frozen=True)
class _Table:
    file: Path
    header: _Cells
    rows: list[tuple[int, _Cells]]
    images: int
    """The index of the column that names the images."""

    @cached_property
    def folder(self) -> Path:
        return self.file.parent

    @cached_property
    def splits(self) -> list[int]:
        return self.columns(_SPLIT)

    @cached_property
    def box(self) -> tuple[list[int], bool] | None:
        """The columns of a box, and whether the last two are its size."""
        titles = list(map(_title_key, self.header))
        for wanted, sized in _BOX_COLUMNS.items():
            if set(wanted) <= set(titles):
                return list(map(titles.index, wanted)), sized
        return None

    def columns(self, title: re.Pattern[str]) -> list[int]:
        return [
            index for index, text in enumerate(self.header) if title.fullmatch(_title_key(text))
        ]


def read(source: Source) -> Draft | None:
    tables, broken = [], []
    for file in source.candidates(".csv", ".tsv"):
        try:
            tables.append(_read_table(source, file))
        except (Error, OSError) as error:
            broken.append((file, error))
    blank = {file: why for file in source.candidates(".csv", ".tsv") if (why := _why_empty(file))}
    # Beside class folders, an empty table need not be the labels.
    places = {tuple(n for n in names if not is_split(n)) for names in source.tree.folders}
    if not any(tables):
        if blank and (source.file or source.format or len(places) == 1):
            file = next(iter(blank))
            advice = (
                "it needs a header, and then one row for each image with its file and its labels"
            )
            raise UnreadableError(f"{source.report.show(file)}: the table {blank[file]}; {advice}")
        return None
    source.claim(blank)
    for file, why in blank.items():
        source.report.warn(f"a table that {why} is left out", file)
    source.claim([*(table.file for table in tables if table), *(file for file, _ in broken)])
    for file, cause in broken:
        source.report.fault(file, cause)

    rows = []
    for table in filter(None, tables):
        with source.report.requiring(table.file):
            _refuse_shapes(table)
            _refuse_points(source, table)
            tags_of = _tag_reader(source, table)
        rows += [(table, tags_of, number, cells) for number, cells in table.rows]
    drawings: dict[Path, Drawing] = {}
    faulty = set()

    @cache
    def find_image(name: str, folder: Path, split: str) -> Path:
        return source.tree.find_image(name, [folder, folder / split])

    for table, tags_of, number, cells in source.choose(rows, lambda r: _split(source, r[0], r[3])):
        image = None
        try:
            image = find_image(cells[table.images], table.folder, _split(source, table, cells))
            names = [m for m in map(source.meaning, tags_of(cells)) if isinstance(m, str)]
            drawing = drawings.setdefault(image, Drawing(image, table.file))
            drawing.tags.update(names)
            for name in names if table.box else ():
                if box := _box(source, table, cells):
                    drawing.add_box(name, box, f"line {number}")
        except Error as error:
            source.report.fault(table.file, f"line {number}: {error}")
            faulty.add(image)
    for name in source.classes:
        if " " in name and set(name.split()) <= set(source.classes):
            source.report.warn("spaces do not separate tags (use ';'), so each is one class", name)
    sound = (drawing for image, drawing in drawings.items() if image not in faulty)
    entries = drawings_to_draft("csv", sound, source).entries
    return Draft(
        "csv", [e if drawings[e.image].boxes else replace(e, labels=None) for e in entries]
    )


def _why_empty(file: Path) -> str | None:
    """Say why a table has no rows ("is empty", "has only a header"), or return None."""
    lines = [line for line in head(file).splitlines() if line.strip("\ufeff \t,;")]
    if len(lines) != 1:
        return None if lines else "is empty"
    titles = map(_title_key, re.split(r"[\t,;]", lines[0]))
    is_header = any(_FILE.fullmatch(title) or _LABELS.fullmatch(title) for title in titles)
    return "has only a header" if is_header else None


def _box(source: Source, table: _Table, cells: _Cells) -> Polygon | None:
    assert table.box is not None
    columns, sized = table.box
    try:
        first, second = to_points([_DECIMAL_COMMA.sub(".", cells[c]) for c in columns])
    except UnreadableError:
        source.report.warn("rows with no readable box count only as tags", table.file)
        return None
    corners = np.stack([first, first + second if sized else second])
    return Polygon(rectangle(corners), relative=bool(corners.max() <= 1))


def _read_table(source: Source, file: Path) -> _Table | None:
    """Read a table. Return None if no column names images."""
    rows = read_rows(file)
    if not rows or len(rows[0][1]) < 2:
        return None

    @cache
    def is_image(cell: str) -> bool:
        try:
            source.tree.find_image(cell, [file.parent])
        except Error as error:
            return isinstance(error, ConflictError)
        return True

    def image_column_score(column: int) -> tuple[bool, int]:
        hits = sum(is_image(cells[column]) for _, cells in rows[:_PROBED_ROWS])
        return bool(hits and _FILE.fullmatch(_title_key(rows[0][1][column]))), hits

    header = rows[0][1]
    column = max(range(len(header)), key=image_column_score)
    if not image_column_score(column)[1]:
        return None
    if is_image(header[column]):  # No header: all other cells are labels or coordinates.
        numeric = [_NUMBER.fullmatch(cell) is not None for cell in header]
        if numeric == [False, True, True, True, True, False]:  # RetinaNet's CSV layout.
            return _Table(file, ["file", *next(iter(_BOX_COLUMNS)), "label"], rows, column)
        if sum(numeric) >= 2 and sum(numeric) < len(list(filter(None, header))) - 1:
            raise UnreadableError("the table has no header to say what its numbers are")
        return _Table(file, ["label"] * len(header), rows, column)
    return _Table(file, header, [row for row in rows[1:] if row[1] != header], column)


def _refuse_shapes(table: _Table) -> None:
    """Refuse a table that holds shapes, since reading only its tags would drop them."""
    boxes = table.columns(_BOX_TITLE)
    titled = table.columns(_SHAPE_TITLE)
    labels = table.columns(_LABELS) or table.columns(_LABEL_IDS)
    corners = table.columns(re.compile("[xy]3"))
    for column, title in enumerate(table.header):
        if column == table.images or column in boxes:
            continue
        # A class may be called "mask", and a tag may be in a column called "annotation".
        figures = re.compile(r".*?(\d[ ,]+\d|\.(png|tiff?|npy)$)") if column in titled else None
        # Beside the column of tags, a row of numbers is not a list of class ids.
        if labels and column not in labels:
            figures = figures or _NUMBERS
        if len(corners) == 2 and column in corners:
            figures = _NUMBER
        for cell in {cells[column] for _, cells in table.rows}:
            if _SHAPE_CELL.match(cell) or (
                figures and figures.match(cell) and _bare(cell) not in _MARKS
            ):
                studio = "annotation_id" in table.header or "original_width" in cell
                advice = FULL_JSON if studio else "export them as COCO, or as PNG masks in masks/"
                raise UnreadableError(
                    f"the column {title!r} holds shapes, masks or run lengths, and a table is read "
                    f"only for tags; {advice}"
                )


def _refuse_points(source: Source, table: _Table) -> None:
    """Refuse a table of points, such as counted cells, since they would be dropped."""
    for titles in () if table.box else _POINT_COLUMNS:
        pair = [c for title in titles for c in table.columns(re.compile(title))[:1]]
        if len(pair) == 2 and all(
            any(
                _NUMBER.match(cells[c]) and _bare(cells[c]) not in _MARKS for _, cells in table.rows
            )
            for c in pair
        ):
            what = f"the columns {' and '.join(repr(table.header[c]) for c in pair)} hold points"
            if source.format is None:
                raise UnreadableError(
                    f"{what}, which are not read; outline the objects or give boxes, or give "
                    "--format csv to learn only tags"
                )
            source.report.warn(f"{what}, which are ignored", table.file)


def _tag_reader(source: Source, table: _Table) -> Callable[[_Cells], list[str]]:
    reserved = {table.images, *table.splits}
    others = [column for column in range(len(table.header)) if column not in reserved]
    others = [c for c in others if table.header[c] or any(cells[c] for _, cells in table.rows)]
    labels = [column for column in table.columns(_LABELS) if column in others]
    labels = labels or [column for column in table.columns(_LABEL_IDS) if column in others]
    if labels:
        # Unquoted commas spill a row's labels into columns with no title.
        labels += [c for c in others if c > labels[-1] and not any(table.header[labels[-1] + 1 :])]
        if table.columns(_BOX_TITLE) and not table.box:
            source.report.warn(
                "boxes are read only from four columns, such as xmin, ymin, xmax and ymax",
                table.file,
            )
    else:
        marked = [c for c in others if table.header[c] and _is_binary_column(table, c)]
        if marked:
            for column in others:
                if column in marked and not role_named(table.header[column]):
                    source.declare(table.header[column])
                elif column not in marked and table.header[column]:
                    source.report.warn(
                        "columns that are not 0 or 1 are ignored", table.header[column]
                    )
            return lambda cells: [table.header[c] for c in marked if _mark(cells[c])]
        if len(others) != 1:
            raise UnreadableError("title the column of tags 'labels', or give each class 0 or 1")
        labels = others
    if not any(cells[column] for _, cells in table.rows for column in labels):
        title = table.header[labels[0]]
        cause = f"the column {title!r} is empty in every row, so each image is a negative"
        source.report.warn(cause, table.file)
    if table.box:
        return lambda cells: _box_labels(table, labels, cells)
    return lambda cells: [name for column in labels for name in _split_labels(cells[column])]


def _box_labels(table: _Table, columns: list[int], cells: _Cells) -> list[str]:
    """A box's labels. Commas do not split them, as in "bottle, glass", even if unquoted."""
    texts = [
        f"{';' if table.header[column] else ','} {cells[column]}"
        for column in columns
        if cells[column]
    ]
    return _split_labels("".join(texts)[2:], commas=False)


def _is_binary_column(table: _Table, column: int) -> bool:
    """Whether most cells are 0 or 1. A typo then fails its row, and does not hide the class."""
    marks = sum(_bare(cells[column]) in _MARKS for _, cells in table.rows)
    return marks > len(table.rows) / 2 and _title_key(table.header[column]) not in {"id", "index"}


def _mark(cell: str) -> bool:
    if _bare(cell) not in _MARKS:
        raise UnreadableError(f"{cell!r} is neither 0 nor 1")
    return _MARKS[_bare(cell)]


def _bare(cell: str) -> str:
    """Strip the zeros that a spreadsheet's number format adds, as in 1.00 and 1E+00."""
    return re.sub(r"(?<=\d)([.,]0+)?(e\+0+)?$", "", name_key(cell))


def _split_labels(cell: str, *, commas: bool = True) -> list[str]:
    listed = cell.startswith("[") and cell.endswith("]")  # As pandas writes a list.
    separators = r"[,;|\r\n]" if commas or listed else r"[;|\r\n]"
    names = re.split(separators, cell[1:-1] if listed else cell)
    return [bare for name in names if (bare := name.strip(" '\"" if listed else None))]


def _split(source: Source, table: _Table, cells: _Cells) -> str:
    if columns := table.splits:
        return name_key(cells[columns[0]]) or UNSPLIT
    folders = re.split(r"[/\\]", cells[table.images])[:-1]
    found = split_in([*source.tree.folders_of(table.file), table.file.stem])
    # A "train" folder may hold trains, so it is a split only beside a held-out split.
    return split_in(folders) if found == UNSPLIT and source.tree.roles & {"val", "test"} else found


def _title_key(title: str) -> str:
    return re.sub(r"[\W_]", "", name_key(title))
