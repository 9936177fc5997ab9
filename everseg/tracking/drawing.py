"""Lines and running totals, on a frame's overlay."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

from everseg.tracking.lines import Line
from everseg.tracking.tracks import Totals
from everseg_core.drawing.lettering import font_for, printable

_LINE_COLOUR = (255, 214, 0)


def draw_totals(picture: Image.Image, lines: Sequence[Line], totals: Totals) -> None:
    draw, size = ImageDraw.Draw(picture), max(max(picture.size) // 44, 10)

    def caption(text: str, x: float, y: float, colour: tuple[int, int, int]) -> float:
        """Draw text, moved if needed to fit in the picture. Return its height."""
        text, pad = printable(text), size // 4
        font = font_for(text, size)
        _, _, width, height = draw.textbbox((2 * pad, 2 * pad), text, font)
        x, y = max(min(x, picture.width - width), 0), max(min(y, picture.height - height), 0)
        draw.rectangle((x, y, x + width, y + height), "black")
        draw.text((x + pad, y + pad), text, colour, font)
        return height

    for number, line in enumerate(lines):
        draw.line(line, _LINE_COLOUR, max(size // 6, 1))
        caption(str(number), line.x1, line.y1, _LINE_COLOUR)
    top = caption(f"Total: {totals.counted()}", 0, 0, (255, 255, 255))
    for number, line in enumerate(lines):
        top += caption(f"Line {number}: {totals.crossed(number, line)}", 0, top, _LINE_COLOUR)
