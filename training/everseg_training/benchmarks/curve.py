"""Plotting a metric against the number of classes learned."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from everseg_core.drawing.lettering import font_for, printable
from everseg_core.drawing.pictures import colour
from everseg_core.errors import ParameterError

Curve = Mapping[int, float | None]
"""From the number of classes known after a step to a percentage."""

_WIDTH, _HEIGHT = 960, 460
_LEFT, _TOP, _RIGHT, _BOTTOM = 50, 50, 660, 400
_FONT_SIZE = 14


class _Mark(NamedTuple):
    """A line through its points, and a text that starts at the last."""

    points: Sequence[tuple[float, float]]
    text: str = ""
    shade: str = "#000000"


def prepare_curve(file: Path) -> None:
    """Check the file's suffix and make its folder, so that a long run cannot fail at the end."""
    if file.suffix.lower() not in {".svg", ".png", ".pdf", ".jpg", ".jpeg", ".webp"}:
        raise ParameterError(f"{file}: a curve's name must end in .png, .svg, .pdf, .jpg or .webp")
    file.parent.mkdir(parents=True, exist_ok=True)


def draw_curves(file: Path, curves: Mapping[str, Curve], *, title: str, measure: str) -> None:
    """One labelled line a curve, in the format that the file's suffix names."""
    prepare_curve(file)
    marks = _marks(curves, f"{title}: {measure} (%)")
    if file.suffix.lower() == ".svg":
        parts = "".join(
            f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}" fill="none" '
            f'stroke="{shade}" stroke-width="2"/>'
            f'<text x="{points[-1][0]:.1f}" y="{points[-1][1] + 5:.1f}">{escape(text)}</text>'
            for points, text, shade in marks
        )
        root = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
        file.write_text(
            f'<svg {root} style="font:{_FONT_SIZE}px sans-serif">{parts}</svg>', "utf-8"
        )
        return
    pen = ImageDraw.Draw(image := Image.new("RGB", (_WIDTH, _HEIGHT), "white"))
    for points, text, shade in marks:
        pen.line(points, shade, 2)
        pen.text(points[-1], printable(text), "black", font_for(text, _FONT_SIZE), "lm")
    image.save(file)


def _marks(curves: Mapping[str, Curve], title: str) -> Iterator[_Mark]:
    known = sorted({count for curve in curves.values() for count in curve})

    def at(count: int, percent: float) -> tuple[float, float]:
        along = (count - known[0]) / max(known[-1] - known[0], 1)
        return _LEFT + along * (_RIGHT - _LEFT), _BOTTOM - percent / 100 * (_BOTTOM - _TOP)

    yield _Mark([(_LEFT, 20)], title)
    yield _Mark([((_LEFT + _RIGHT) / 2 - 50, _HEIGHT - 18)], "Classes learned")
    for percent in range(0, 101, 20):
        _, y = at(known[0], percent)
        yield from (_Mark([(_LEFT, y), (_RIGHT, y)], "", "#dddddd"), _Mark([(15, y)], str(percent)))
    for count in known[:: len(known) // 12 + 1]:
        yield _Mark([(at(count, 0)[0] - 6, _BOTTOM + 16)], str(count))
    for number, (label, curve) in enumerate(curves.items(), 1):
        shade, row = f"#{bytes(colour(number)).hex()}", _TOP + 22 * (number - 1)
        points = [at(count, value) for count, value in curve.items() if value is not None]
        yield from (_Mark([(x, y - 4), (x, y + 4)], "", shade) for x, y in points)
        yield from [_Mark(points, "", shade)] * bool(points)
        yield _Mark([(_RIGHT + 20, row), (_RIGHT + 44, row)], f" {label}", shade)
