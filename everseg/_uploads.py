"""The files that the client sends to the admin routes."""

import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from everseg_core.errors import NotFoundError, ParameterError, UnreadableError
from everseg_core.media.video import is_video
from everseg_core.names import file_stem


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    with _naming_failures(path), path.open("rb") as file:
        yield file


@contextmanager
def zipped(dataset: Path) -> Iterator[IO[bytes]]:
    """Open a zip, or pack a folder or a video into a temporary zip and open that."""
    if not dataset.is_dir() and not is_video(dataset):
        with opened(dataset) as file:
            if not zipfile.is_zipfile(file):
                raise ParameterError(
                    f"{dataset}: an upload must be a folder, a video or an intact zip"
                )
            yield file
        return
    with _naming_failures(dataset), tempfile.TemporaryFile() as packed:
        if dataset.is_dir():
            _pack(dataset.resolve(), packed)
        else:
            with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
                # The server finds videos by suffix, and reads their real format from the content.
                archive.write(dataset, f"{file_stem(dataset.stem)}.mp4")
        yield packed


def _pack(folder: Path, target: IO[bytes]) -> None:
    def refuse(error: OSError) -> None:
        raise error

    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        # Follow links, since datasets often link to images. Skip hidden folders, such as `.git`.
        for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
            here = Path(parent)
            above = {path.resolve() for path in (here, *here.parents)}
            folders[:] = [
                name for name in folders if name[0] != "." and (here / name).resolve() not in above
            ]
            for name in names:
                if name[0] != ".":
                    archive.write(here / name, (here / name).relative_to(folder.parent))


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = NotFoundError if isinstance(error, FileNotFoundError) else UnreadableError
        raise kind(f"{error.filename or path}: {error.strerror}") from error
