"""Temporary copies of photos, stamped with the channels and value range that the user chose."""

from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from everseg_core.media.photo import Photo
from everseg_core.options import Reading
from everseg_datasets.model import Dataset


def read_as(dataset: Dataset, reading: Reading, scratch: Path) -> Dataset:
    if reading.is_default:
        return dataset
    images = [sample.image for sample in dataset.samples]
    copies = dict(zip(images, copies_read_as(images, reading, scratch), strict=True))
    return replace(
        dataset,
        samples=tuple(replace(sample, image=copies[sample.image]) for sample in dataset.samples),
        notes={copies[image]: note for image, note in dataset.notes.items()},
    )


def copies_read_as(photos: list[Path], reading: Reading, scratch: Path) -> list[Path]:
    """Copy photos into `scratch` with `reading` stamped on. Paths are mirrored, for messages."""
    if reading.is_default:
        return photos
    top = Path(mkdtemp(dir=scratch))
    copies = [top.joinpath(*photo.resolve().parent.parts[1:], photo.name) for photo in photos]
    for photo, copy in zip(photos, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(Photo.from_path(photo, reading=reading).file)
    return copies
