"""A class sees the same channels in all of its photos that have the same ones."""

from collections.abc import Iterable, Iterator

from everseg_core.media.photo import Photo
from everseg_core.options import Reading
from everseg_registry.examples.edits import ClassExamples
from everseg_registry.examples.model import Example


def last_with_reading(examples: ClassExamples) -> Photo | None:
    """The newest example that is read in a way of its own, if there is one."""
    newest = [one for one in examples.read().current if one.reading][-1:]
    return next((Photo.from_bytes(examples.store.photo(one)) for one in newest), None)


def read_like(photo: Photo, other: Photo | None) -> Photo:
    """With the other's reading, if it has the same channels and none were asked for."""
    if other is None or photo.reading.channels or photo.bands.names != other.bands.names:
        return photo
    return photo.read_as(photo.reading.over(other.reading))


def choose_channels(examples: ClassExamples, photo: str, reading: Reading, seen: int) -> None:
    """For this photo, and each other in use that has the same channels. `seen` is the set's."""
    chosen = Photo.from_bytes(examples.store.photo(examples.find(photo))).read_as(reading)

    def alike(candidates: Iterable[Example]) -> Iterator[str]:
        for one in candidates:
            if Photo.from_bytes(examples.store.photo(one)).bands.names == chosen.bands.names:
                yield one.photo

    examples.reread({*alike(examples.read_at(seen).current)}, reading, seen)
