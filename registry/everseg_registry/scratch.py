"""Temporary folders for users' photos, and the clean-up of any that a killed process left."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX, _FILES, _LOCK = "everseg-", "files", ".lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder, which is locked and marked for as long as it holds photos."""
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _LOCK), thread_local=False),
    ):
        _mark_of(Path(folder)).touch()
        (files := Path(folder, _FILES)).mkdir()
        try:
            yield files
        finally:
            shutil.rmtree(files, ignore_errors=True)


def sweep_scratch() -> list[Path]:
    """Delete the scratch folders of dead processes. Return those still in use."""
    in_use = []
    for files in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_FILES}"):
        try:
            with suppress(PermissionError):
                if _mark_of(files.parent).exists():
                    with FileLock(files.with_name(_LOCK), timeout=0):
                        shutil.rmtree(files, ignore_errors=True)
                        shutil.rmtree(files.parent, ignore_errors=True)
        except Timeout:
            in_use.append(files.parent)
    return in_use


def _mark_of(folder: Path) -> Path:
    """The marker file. It repeats the folder's random name, so no user's folder or copy matches."""
    return folder / f".{folder.name}"
