"""Writing a file so that no reader, and no crash, ever sees a part of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(
    path: Path, draft: Path | None = None, place: Callable[[Path, Path], object] = Path.replace
) -> Iterator[Path]:
    """Yield a draft path to write. On success, `place(draft, path)` moves it into place.

    The draft is gone afterwards either way. It must be on the same file system as `path`, and
    writers that may race must each pass their own.
    """
    draft = draft or path.with_name(f".{path.name}.draft")
    try:
        yield draft
        place(draft, path)
    finally:
        draft.unlink(missing_ok=True)
