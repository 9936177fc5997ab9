"""`suggest` over files, in this process or through a server."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, count
from pathlib import Path

from everseg._locations import Paths, listed_paths
from everseg.bulk.ledger import safe_name
from everseg.bulk.sources import Source, images_of, list_files
from everseg_core.errors import TooLargeError, UnreadableError, UnsupportedError
from everseg_core.media.photo import Photo
from everseg_core.media.stills import Repeats, jpeg
from everseg_core.options import Reading
from everseg_core.parallel import map_ahead
from everseg_core.suggestions import AcquisitionScore, Suggestions, suggest
from everseg_registry.blobs import digest_of

logger = logging.getLogger(__name__)


def suggest_among(
    paths: Paths,
    score: Callable[[Photo], AcquisitionScore],
    known: Collection[str],
    top: int,
    threads: int,
    out: str | os.PathLike[str] | None,
    reading: Reading,
) -> Suggestions:
    """Score and pick photos, skipping unreadable ones and those whose digest is in `known`."""

    def scored(source: Source) -> tuple[str, AcquisitionScore] | None:
        try:
            is_known = digest_of(_file_of(source, photo := source.photo())) in known
            return None if is_known else (source.name, score(photo.read_as(reading)))
        except (UnreadableError, UnsupportedError, TooLargeError) as error:
            logger.warning("%s was left out: %s", source.name, error)
            return None

    listed = list_files(listed_paths(paths), images=True, videos=True)
    files = listed if out is None else list(listed)
    sources = chain.from_iterable(_without_repeats(images_of(file)) for file in files)
    picked = suggest(filter(None, map_ahead(scored, sources, threads)), top)
    return picked if out is None else _written(picked, files, Path(out))


def _without_repeats(sources: Iterable[Source]) -> Iterator[Source]:
    repeats = Repeats()
    for source in sources:
        frame = source.frame
        if frame is None or frame.photo is None or repeats.is_new(frame.photo, frame.seconds):
            yield source


def _written(picked: Suggestions, files: Iterable[Source], folder: Path) -> Suggestions:
    """Copy the picked photos to `folder`. Videos are decoded again, as frames are not kept."""
    names = {one.file for one in picked.photos}
    wanted = names | {name.rpartition("#")[0] for name in names}
    folder.mkdir(parents=True, exist_ok=True)
    paths = {
        source.name: str(_write(source, folder))
        for file in files
        if file.file in wanted
        for source in images_of(file)
        if source.name in names and source.fault is None
    }
    photos = [one.model_copy(update={"written": paths.get(one.file)}) for one in picked.photos]
    return Suggestions(photos=photos)


def _write(source: Source, folder: Path) -> Path:
    """Write a photo under a free name, unless an identical file is already there."""
    data, name = _file_of(source, source.photo()), Path(source.parts[-1])
    stem = safe_name(name.stem) + ("" if source.index is None else f"-{source.index:06}")
    suffix = ".jpg" if source.frame else name.suffix and safe_name(name.suffix)
    stems = chain([stem], (f"{stem}-{number}" for number in count(2)))
    paths = (folder / f"{one}{suffix}" for one in stems)
    path = next(
        p for p in paths if not os.path.lexists(p) or (p.is_file() and p.read_bytes() == data)
    )
    if not path.exists():
        path.write_bytes(data)
    return path


def _file_of(source: Source, photo: Photo) -> bytes:
    return jpeg(photo) if source.frame else photo.data
