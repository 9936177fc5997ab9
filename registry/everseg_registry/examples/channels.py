"""Keeping a class's choice of channels the same across photos that have the same channels."""

from collections.abc import Iterable, Iterator

from everseg_core.media.photo import Photo
from everseg_core.options import Reading
from everseg_registry.examples.edits import ClassExamples
from everseg_registry.examples.model import Example


def last_with_reading(examples: ClassExamples) -> Photo | None:
    """The newest example that has its own reading settings, if any."""
    newest = [one for one in examples.read().current if one.reading][-1:]
    return next((Photo.from_bytes(examples.store.photo(one)) for one in newest), None)


def read_like(photo: Photo, other: Photo | None) -> Photo:
    """Apply `other`'s reading settings, if the channels match and `photo` has chosen none."""
    if other is None or photo.reading.channels or photo.bands.names != other.bands.names:
        return photo
    return photo.read_as(photo.reading.over(other.reading))


def choose_channels(examples: ClassExamples, photo: str, reading: Reading, seen: int) -> None:
    """Apply `reading` to this photo and to all others in use that have the same channels.

    `seen` is the version of the example set that the caller saw.
    """
    chosen = Photo.from_bytes(examples.store.photo(examples.find(photo))).read_as(reading)

    def alike(candidates: Iterable[Example]) -> Iterator[str]:
        for one in candidates:
            if Photo.from_bytes(examples.store.photo(one)).bands.names == chosen.bands.names:
                yield one.photo

    examples.reread({*alike(examples.read_at(seen).current)}, reading, seen)
