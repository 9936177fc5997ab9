"""Class names in pictures, in any script, whatever fonts the machine has."""

import unicodedata
from pathlib import Path

from PIL import ImageFont

UNIFONT = Path(__file__).parent / "fonts" / "unifont.otf"
"""Has a glyph for every character of Unicode's basic plane."""

_UNIFONT_SIZE = 16


def printable(text: str) -> str:
    """Compose accents, and replace characters outside the basic plane (emoji) by their names."""
    return "".join(
        char if ord(char) <= 0xFFFF else f"[{unicodedata.name(char, f'U+{ord(char):X}').lower()}]"
        for char in unicodedata.normalize("NFC", text)
    )


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Use Pillow's smoother font for ASCII, and Unifont for any other text."""
    if text.isascii():
        return ImageFont.load_default(size)
    return ImageFont.truetype(UNIFONT, max(size, _UNIFONT_SIZE))
