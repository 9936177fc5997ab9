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
    """A zip as it is, or a folder or a video packed into a temporary one."""
    if not dataset.is_dir() and not is_video(dataset):
        with opened(dataset) as file:
            if not zipfile.is_zipfile(file):
                raise ParameterError(f"{dataset}: a server learns from a folder or a whole zip")
            yield file
        return
    with _naming_failures(dataset), tempfile.TemporaryFile() as packed:
        if dataset.is_dir():
            _pack(dataset.resolve(), packed)
        else:
            with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
                # In a folder only the suffix marks a video. Its content says what kind it is.
                archive.write(dataset, f"{file_stem(dataset.stem)}.mp4")
        yield packed


def _pack(folder: Path, target: IO[bytes]) -> None:
    def refuse(error: OSError) -> None:
        raise error

    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        # Datasets often link to their images, and hidden folders hold a repository's history.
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
