"""What a run of `learn` is given."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp

from everseg_core.errors import ParameterError
from everseg_core.media.photo import Photo, naming
from everseg_core.media.stills import write_stills
from everseg_core.media.video import is_video
from everseg_core.names import name_key
from everseg_core.options import Reading
from everseg_datasets import Dataset, list_images, list_videos, open_dataset
from everseg_datasets.readings import copies_read_as
from everseg_registry.jobs.uploads import ANSWER_ROLES, UploadRole
from everseg_registry.learn_options import LearnOptions
from everseg_training.training_set import Answers

_MAX_FRAMES = 100
"""The most frames taken from one video, which would otherwise outweigh all the photos."""


@dataclass(frozen=True)
class Request:
    options: LearnOptions
    datasets: Sequence[Dataset]
    answers: Answers
    started: datetime
    """When the run began. It must not bring back examples that are forgotten after this."""


@contextmanager
def open_datasets(
    paths: Sequence[Path], options: LearnOptions, *, confined: bool = False
) -> Iterator[list[Dataset]]:
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                open_dataset(
                    path,
                    split=options.split,
                    format=options.format,
                    names=options.classes,
                    skip_bad=options.skip_bad,
                    confined=confined,
                    reading=options,
                )
            )
            for path in paths
        ]


def answers_in(given: Path, scratch: Path, reading: Reading) -> tuple[Path, ...]:
    """The photos in a folder, plus frames of its videos or of a single video, saved in `scratch`.

    Photos are verified now, since some may be kept as examples.
    """
    if given.is_file() and is_video(given):
        photos, videos = [], [given]
    else:
        photos, videos = list_images(given), list_videos(given)
    for path in photos:
        photo = Photo.from_path(path, reading=reading)
        with naming(path.name):
            photo.verify()
    for video in videos:
        with naming(video.name):
            photos += write_stills(video, Path(mkdtemp(dir=scratch)), _MAX_FRAMES)
    return tuple(copies_read_as(photos, reading, scratch))


def answers_of(
    given: Sequence[tuple[UploadRole, Path]], scratch: Path, reading: Reading
) -> Answers:
    """The yes and no answers. Good parts count as photos without the class."""
    photos: dict[UploadRole, tuple[Path, ...]] = dict.fromkeys(ANSWER_ROLES, ())
    for role, path in given:
        photos[role] += answers_in(path, scratch, reading)
    return Answers(photos["positives"], photos["negatives"] + photos["good"])


def chosen_classes(datasets: Sequence[Dataset], options: LearnOptions) -> list[str]:
    """The classes to learn, as the first dataset spells each. By default, all with examples."""
    if parts := [dataset for dataset in datasets if dataset.has_good_parts]:
        return list(parts[0].classes)
    if options.head == "anomaly" and options.classes:  # Anomaly heads need no positive photo.
        return [next(filter(None, (d.spelling(n) for d in datasets)), n) for n in options.classes]
    usable = {name_key(n): n for dataset in reversed(datasets) for n in dataset.image_counts()}
    if len(datasets) == 1 and not (
        options.add and options.classes and all(map(datasets[0].spelling, options.classes))
    ):
        return list(datasets[0].select(options.classes))
    if not options.classes:
        return list(
            {name_key(n): usable[name_key(n)] for d in datasets for n in d.select()}.values()
        )
    for name in options.classes:
        if datasets and not any(dataset.spelling(name) for dataset in datasets):
            raise ParameterError(f"no dataset has the class {name!r}", code="unknown_class")
        if datasets and not options.add and name_key(name) not in usable:
            raise ParameterError(f"the class {name!r} has no pixels or tags", code="empty_class")
    return list({name_key(n): usable.get(name_key(n), n) for n in options.classes}.values())
