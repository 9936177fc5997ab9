"""Works out what a dataset's mask values mean, from its label map or else from the masks."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from everseg_core.errors import ConflictError, Error, ParameterError, UnreadableError
from everseg_core.media.photo import Photo
from everseg_core.names import name_key
from everseg_datasets.checking import in_parallel
from everseg_datasets.label_maps import (
    Row,
    agreed_map,
    find_configs,
    is_label_map,
    meanings_of,
    nearest_maps,
    read_label_map,
)
from everseg_datasets.mask_files import COLOUR, Legend, MaskImage, colour, show_value
from everseg_datasets.report import listing
from everseg_datasets.roles import Meaning, Role
from everseg_datasets.source import Source
from everseg_datasets.splits import UNSPLIT
from everseg_datasets.tree import spread

VOID_INDEX = 255
MAX_UNNAMED_CLASSES = 256

_VOID_COLOUR = colour(224, 224, 192)
_LOWEST_SHADE = 50
_BLURRED = frozenset([0, 255])

_Greys = Literal["none", "blurred", "edges", "thin", "areas"]
"""What a mask holds besides black and white."""


def survey(masks: Sequence[Path]) -> list[frozenset[int]]:
    """The values in each readable mask. Unreadable masks are reported later, when checked.

    Anti-aliased masks count as black and white. That is decided over the whole set, since a
    straight edge has just one or two greys, which could also be labels.
    """
    found = [one for one in in_parallel(_survey_one, masks, "reading masks") if one]
    kinds = {kind for _, kind in found}
    is_soft = "areas" not in kinds and ("blurred" in kinds or "thin" not in kinds)
    soft = {"blurred", "edges", "thin"} if is_soft else {"blurred"}
    return [_BLURRED if kind in soft else used for used, kind in found]


def _survey_one(file: Path) -> tuple[frozenset[int], _Greys] | None:
    try:
        mask = MaskImage.from_path(file)
        used = frozenset(mask.used)
        if mask.soft_foreground() is not None:
            return used, "blurred"
    except (Error, OSError):
        return None
    if used <= _BLURRED:
        return used, "none"
    if not mask.has_only_thin_greys():
        return used, "areas"
    return used, "edges" if mask.has_only_soft_edges() else "thin"


def find_label_maps(source: Source, masks: Sequence[Path]) -> dict[tuple[Path, ...], list[Path]]:
    """Group `masks` by their label maps: the one that the user named, or the nearest above."""
    maps = [*filter(is_label_map, source.tree.files), *find_configs(source)]
    return {(source.file,): list(masks)} if source.file in maps else nearest_maps(maps, masks)


def find_legends(
    source: Source, masks: Sequence[Path], *, may_be_instances: bool = True
) -> dict[Path, Legend]:
    """Each mask's legend."""
    groups = find_label_maps(source, masks)
    unmapped = groups.pop((), [])
    if not groups:
        return dict.fromkeys(masks, _legend_of_values(source, masks, may_be_instances))
    # Interpret each map over all its masks together, since one mask may lack the deciding values.
    tables: dict[tuple[Row, ...], tuple[Path, list[Path]]] = {}
    for maps, ruled in groups.items():
        file, rows = agreed_map(source, maps, read_label_map)
        tables.setdefault(tuple(rows), (file, []))[1].extend(ruled)
    if unmapped:
        file, ruled = next(iter(tables.values()))
        splits = {UNSPLIT, *map(source.split_of, ruled)}
        if len(tables) > 1 or not splits.isdisjoint(map(source.split_of, unmapped)):
            raise ConflictError(
                f"{source.report.show(file)} names the values of its own folder's masks, but "
                f"{source.report.show(unmapped[0])} has no label map; put one beside it"
            )
        source.report.warn("one split's label map is used for the others too", file)
        ruled += unmapped
    legends: dict[Path, Legend] = {}
    for table, (file, ruled) in tables.items():
        with source.report.requiring(file):
            legends |= dict.fromkeys(ruled, legend_of_rows(source, table, ruled))
    return legends


def legend_of_class(meaning: Meaning, surveyed: Sequence[frozenset[int]]) -> Legend:
    """The legend for masks whose path names their one class."""
    values: dict[int, Meaning] = dict.fromkeys(frozenset[int]().union(*surveyed), meaning)
    values |= {0: Role.BACKGROUND} | ({VOID_INDEX: Role.VOID} if _has_void(surveyed) else {})
    return Legend(values, white=meaning if isinstance(meaning, str) else None)


def legend_of_rows(source: Source, rows: Sequence[Row], masks: Sequence[Path]) -> Legend:
    meanings = meanings_of(source, rows)
    classes = [meaning for meaning in meanings if isinstance(meaning, str)]
    coloured = any(row.colour is not None for row in rows)
    numbered = rows[0].index is not None
    first = 0
    if coloured and not numbered:
        _check_colours(rows, meanings, masks)
    if not (coloured or numbered) and isinstance(meanings[0], str):
        first = _first_index(source, len(rows), masks)

    def build() -> Legend:
        by_value: dict[int, Meaning] = {0: Role.BACKGROUND, VOID_INDEX: Role.VOID}
        by_colour: dict[int, Meaning] = {0: Role.BACKGROUND, _VOID_COLOUR: Role.VOID}
        for position, (row, meaning) in enumerate(zip(rows, meanings, strict=True), first):
            if meaning is None:
                continue
            by_value[position if row.index is None else row.index] = meaning
            if row.colour is not None:
                by_colour[row.colour] = meaning
        if numbered:  # Indices take priority. Colours apply only to RGB masks.
            return Legend(by_value | {c: m for c, m in by_colour.items() if c not in by_value})
        return Legend(by_value, by_colour if coloured else None)

    legend = build()
    if Role.VOID in meanings and Role.BACKGROUND not in meanings and _mostly_void(legend, masks):
        source.report.warn("unlabelled pixels are so many that they are taken as background")
        meanings = [Role.BACKGROUND if meaning is Role.VOID else meaning for meaning in meanings]
        legend = build()
    if len(classes) == 1 and not _has_void(survey(masks)):
        return Legend({**legend.by_value, 255: classes[0]}, legend.by_colour, white=classes[0])
    return legend


def _check_colours(
    rows: Sequence[Row], meanings: Sequence[Meaning | None], masks: Sequence[Path]
) -> None:
    """Refuse a map whose colours are not in the masks, such as a tool's display colours."""
    painted = sorted({v for used in survey(spread(masks, 60)) for v in used if v >= COLOUR})
    classes = {row.colour for row, m in zip(rows, meanings, strict=True) if isinstance(m, str)}
    listed = {row.colour for row in rows}
    if classes.isdisjoint(painted) and set(painted) - {_VOID_COLOUR, *listed}:
        raise UnreadableError(
            f"the masks have values that no class has: {listing(map(show_value, painted), 20)}; "
            "give each class its colour in this label map"
        )


def _first_index(source: Source, count: int, masks: Sequence[Path]) -> int:
    """Whether a list of `count` names that omits the background starts at 0 or at 1."""
    if count == 1:
        return 1
    values = frozenset[int]().union(*survey(masks))
    if count in values or 0 not in values:
        return 1
    if count - 1 not in values:
        raise ParameterError(
            "the masks do not show whether 0 is the first class or the background; "
            "number the lines, or put 'background' first"
        )
    source.report.warn(
        "0 is taken as the first listed class; if it is not, list 'background' first"
    )
    return 0


def _mostly_void(legend: Legend, masks: Sequence[Path]) -> bool:
    """Whether void covers over a third of the masks, as when "unlabelled" means background."""
    shares = []
    for file in spread(masks, 16):
        try:
            mask = MaskImage.from_path(file)
            void = [value for value, role in legend.meanings(mask).items() if role is Role.VOID]
        except (Error, OSError):
            continue  # Reported when it is checked.
        shares.append(np.isin(mask.values, void).mean())
    return sum(shares) > len(shares) / 3


def _has_void(surveyed: Sequence[frozenset[int]]) -> bool:
    """Whether 255 is void: yes beside a class index, no if alone or the last instance number."""
    others = frozenset[int]().union(*surveyed) - {0, VOID_INDEX}
    if others and min(others) >= _LOWEST_SHADE and max(others) < VOID_INDEX:
        return False  # Greys spread for display, such as 0, 128 and 255, are not indices.
    return any(
        VOID_INDEX in used and len(used - {0}) > 1 and max(used) == VOID_INDEX and 254 not in used
        for used in surveyed
    )


def _are_over_8_bits(masks: Sequence[Path]) -> bool:
    """Whether any of a sample of the masks has more than 8 bits."""
    for file in spread(masks, 16):
        with suppress(Error):
            if Photo.from_path(file).decode_raw().mode.startswith(("I", "F")):
                return True
    return False


def _legend_of_values(source: Source, masks: Sequence[Path], may_be_instances: bool) -> Legend:
    surveyed = survey(masks)
    fixed: dict[int, Meaning] = {0: Role.BACKGROUND}
    if _has_void(surveyed):
        fixed[VOID_INDEX] = Role.VOID
    values = sorted(frozenset[int]().union(*surveyed).difference(fixed))
    shown = [show_value(value) for value in values]
    binary = len(values) <= 1 or values == [1, 255]
    names = list({name_key(name): name for name in source.names}.values())

    if len(names) == 1 and (binary or (may_be_instances and name_key(names[0]) not in shown)):
        name = source.declare(names[0])
        if VOID_INDEX in fixed and may_be_instances and _are_over_8_bits(masks):
            if values == [1]:
                source.report.warn(
                    "the masks hold only 1 and 255, so 255 is taken as void; "
                    "if it numbers an object, give that object another number"
                )
            else:  # In a 16-bit label image, 255 is an ordinary instance.
                del fixed[VOID_INDEX]
                values, shown, binary = [*values, VOID_INDEX], [*shown, str(VOID_INDEX)], False
        if not binary and sum(0 in used for used in surveyed) < len(surveyed) / 2:
            raise ParameterError(
                f"the masks hold {listing(shown)}, and most have no pixel that is 0, so the values "
                f"are not instances of {name!r}; name them in a classes.txt, with lines such as "
                f"'1: {name}', '2: background' and '3: void'"
            )
        if not binary:
            source.report.warn(
                f"the mask values {listing(shown)} are all taken as instances of {name!r}; "
                "if they are different classes, name them in a classes.txt"
            )
    elif binary:
        if source.purpose != "inspect" or names:
            raise ParameterError("binary masks carry no class name: give exactly one with --class")
        name = source.declare("foreground")
        source.report.warn("binary masks carry no class name: give one with --class")
    elif len(values) > MAX_UNNAMED_CLASSES:
        raise ParameterError(
            f"the masks have {len(values)} different values and no label map; "
            "if they number the instances of one class, name it with --class"
        )
    else:
        source.report.warn(
            "no label map was found, so classes are named by their mask values; "
            "name them in a classes.txt"
            + may_be_instances
            * ", or give one --class if the values number its instances"
        )
        return Legend(fixed | {v: source.declare(s) for v, s in zip(values, shown, strict=True)})
    return Legend(fixed | dict.fromkeys(values, name), white=name, numbers_instances=not binary)
