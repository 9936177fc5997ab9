"""A registry in a local or shared folder."""

import io
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

_STALE_SECONDS = 3600


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._drafts = self._root / "tmp"
        self.location = str(root)

    def create(self, key: str, content: bytes | Path) -> bool:
        target = self._root / key
        _make_folder(self._drafts)
        _make_folder(target.parent)
        draft = self._drafts / f"{uuid.uuid4().hex}.draft"
        try:
            source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
            with source, draft.open("xb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            # Unlike a rename, a link fails where the target exists.
            os.link(draft, target)
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
            _sync_folder(target.parent)
        return True

    def exists(self, key: str) -> bool:
        return (self._root / key).is_file()

    def keys(self, folder: str) -> list[str]:
        files = (path for path in (self._root / folder).rglob("*") if path.is_file())
        return sorted(path.relative_to(self._root).as_posix() for path in files)

    def path(self, key: str) -> Path:
        if not self.exists(key):
            raise FileNotFoundError(self._root / key)
        return self._root / key

    def sweep(self) -> None:
        for draft in self._drafts.glob("*.draft"):
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - _STALE_SECONDS:
                    draft.unlink()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
