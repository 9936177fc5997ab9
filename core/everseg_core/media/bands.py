"""What a file's bands mean, and which of them the networks see."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from PIL import Image
from pydantic import Field

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError
from everseg_core.names import name_key
from everseg_core.options import MAX_CHANNEL_NAME, MAX_CHANNELS

COLOURS = ("red", "green", "blue")
_MAX_LISTED = 20


class Channel(ImmutableModel):
    number: int
    """Counted from 1."""
    name: str | None = Field(default=None, max_length=MAX_CHANNEL_NAME)
    """None if the file does not name its channels."""

    def __str__(self) -> str:
        return f"{self.number} ({self.name})" if self.name else str(self.number)


@dataclass(frozen=True)
class Bands:
    """The meaning of a file's bands. Indices start at 0 and include alpha."""

    names: tuple[str | None, ...]
    space: str = "L"
    """Pillow's name for the colour space of the first bands. `L` means independent bands."""
    alpha: int | None = None
    """The band that the file tags as alpha. It may really be a data channel."""
    is_alpha_sure: bool = False
    """False for a TIFF, where data channels are often tagged as alpha."""
    is_premultiplied: bool = False
    is_inverted: bool = False
    """TIFF's min-is-white."""
    are_planes: bool = False
    """Whether the bands are separate planes along a channel axis, and not colour samples."""
    bits: int = 8
    palette: bytes | None = field(default=None, repr=False)
    """Red, green and blue for each index. In `L`, it only tints the grey, as ImageJ's does."""
    no_data: float | None = None
    profile: bytes | None = field(default=None, repr=False)
    is_map: bool = False
    is_array: bool = False
    """Whether tifffile wrote the file from an array, which tags any fourth band as alpha."""

    @classmethod
    def of_mode(cls, mode: str) -> "Bands":
        """The bands of a file that Pillow opens in this mode."""
        space = {"RGBA": "RGB", "P": "RGB", "PA": "RGB"}.get(mode, mode)
        space = space if space in {"RGB", "CMYK"} else "L"
        count = Image.getmodebands(space)
        names = COLOURS if space == "RGB" else (None,) * count
        if mode.endswith("A"):
            return cls((*names, "alpha"), space, count, is_alpha_sure=True)
        return cls(names, space)

    @property
    def channels(self) -> tuple[Channel, ...]:
        return tuple(Channel(number=n, name=name) for n, name in enumerate(self.names, 1))

    @property
    def default(self) -> tuple[int, ...] | None:
        """The bands shown when the caller chooses none, or None if there are too many."""
        own = tuple(index for index in range(len(self.names)) if index != self.alpha)
        keys = [name_key(name or "") for name in self.names]
        if self.space != "L":
            colours = own[: 3 if self.space == "P" else Image.getmodebands(self.space)]
        elif set(COLOURS) <= set(keys) and not self.are_planes:
            colours = tuple(map(keys.index, COLOURS))
        else:
            return own if len(own) <= MAX_CHANNELS else None
        return colours if len(own) <= len(colours) + 1 else None  # Allow for infrared.

    def is_plain(self, shown: Sequence[int]) -> bool:
        """Whether `shown` is all the bands of an ordinary grey or colour photo."""
        return tuple(shown) == self.default and (self.space != "L" or len(shown) == 1)

    def shown(self, asked: Sequence[str]) -> tuple[int, ...]:
        """The indices of the bands to show. `asked` holds names, or numbers from 1."""
        if asked:
            return tuple(map(self._index_of, asked))
        if (default := self.default) is None:
            raise self.too_many()
        return default

    def too_many(self) -> ParameterError:
        return ParameterError(
            f"the image has {self._listed()}; choose up to {MAX_CHANNELS} with `channels` "
            "(--channels)",
            code="too_many_channels",
        )

    def _index_of(self, asked: str) -> int:
        if asked.isdecimal() and 1 <= int(asked) <= len(self.names):
            return int(asked) - 1
        keys = [name_key(name or "") for name in self.names]
        if (count := keys.count(name_key(asked))) != 1:
            cause = "several are called" if count else "none is"
            message = f"channels: the image has {self._listed()}, and {cause} {asked!r}"
            raise ParameterError(message, code="unknown_channel")
        return keys.index(name_key(asked))

    def _listed(self) -> str:
        count, listed = len(self.names), ", ".join(map(str, self.channels[:_MAX_LISTED]))
        return f"{count} channel{'s' * (count > 1)}: {listed}{'...' * (count > _MAX_LISTED)}"


def are_same(these: Sequence[Channel], those: Sequence[Channel]) -> bool:
    """Compare channels by name where both have one, since files order their stains differently."""
    return len(these) == len(those) and all(
        name_key(a.name) == name_key(b.name) if a.name and b.name else a.number == b.number
        for a, b in zip(these, those, strict=True)
    )


def other_channels_warning(name: str, learned: Sequence[Channel]) -> str:
    choice = shlex.quote(",".join(one.name or str(one.number) for one in learned))
    return (
        f"{name!r} was asked about other channels than it was learned from, which are "
        f"{', '.join(map(str, learned))}. If the file has those, give --channels {choice}."
    )
