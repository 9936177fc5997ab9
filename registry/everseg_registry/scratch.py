"""Temporary folders for users' photos. One that a killed process leaves is found and deleted."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX, _LOCK = "everseg-", ".lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Locked while it is in use. The lock is taken first, so nothing is ever there without one."""
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _LOCK), thread_local=False),
    ):
        (files := Path(folder, "files")).mkdir()
        yield files


def sweep_scratch() -> list[Path]:
    """Delete those whose processes have died. Returns the others, which are in use."""
    in_use = []
    for files in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/files"):
        try:
            with suppress(PermissionError), FileLock(files.with_name(_LOCK), timeout=0):
                shutil.rmtree(files.parent, ignore_errors=True)
        except Timeout:
            in_use.append(files.parent)
    return in_use
