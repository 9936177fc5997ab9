"""Which channels a class's examples show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from everseg_cascade.classes.card import Card
from everseg_core.media.bands import Channel, are_same, other_channels_warning
from everseg_core.media.photo import Photo


def channels_of(photos: Iterable[Path]) -> Counter[tuple[Channel, ...]]:
    """Count the photos by their channels. Ordinary grey and colour photos are left out."""
    return Counter(one.channels for one in map(Photo.from_path, photos) if not one.is_plain)


def commonest_channels(photos: Iterable[Path]) -> tuple[Channel, ...]:
    return next((channels for channels, _ in channels_of(photos).most_common(1)), ())


def warn_of_mixed_channels(card: Card, photos: Iterable[Path]) -> Iterator[str]:
    for channels, count in channels_of(photos if card.channels else ()).items():
        if not are_same(channels, card.channels):
            yield (
                f"{card.name!r} is learned from the channels {', '.join(map(str, card.channels))}, "
                f"but {count} of its photos show {', '.join(map(str, channels))}: give them "
                "again with the same --channels"
            )


def warn_of_other_channels(cards: Mapping[str, Card], photos: Iterable[Path]) -> Iterator[str]:
    """Warn of photos with other channels than a class learned. `cards` is by class name."""
    learned = {name: card.channels for name, card in cards.items() if card.channels}
    counts = Counter(
        name
        for photo in map(Photo.from_path, photos if learned else ())
        for name, channels in learned.items()
        if photo.shows_other_than(channels)
    )
    for name, count in counts.items():
        yield f"in {count} of the images, {other_channels_warning(name, learned[name])}"
