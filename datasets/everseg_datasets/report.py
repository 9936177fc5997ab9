"""Faults and warnings, gathered while reading so that the user sees them all at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from everseg_core.errors import Error, TooLargeError, UnreadableError

MAX_FAULTS = 200_000
MAX_FAULTS_SHOWN = 200


def listing(items: Iterable[str], most: int = 5) -> str:
    names = list(items)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


class Report:
    """Collects faults and warnings. Paths are relative to `root`, so they suit an upload too."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._faults: dict[str, None] = {}
        self._reported = 0
        self._warnings: dict[str, dict[str, None]] = {}

    def show(self, file: Path) -> str:
        inside = file.is_relative_to(self._root)
        return (file.relative_to(self._root) if inside else file).as_posix()

    def fault(self, file: Path, cause: object) -> None:
        self._faults[f"{self.show(file)}: {cause}"] = None
        self._reported += 1
        if self._reported > MAX_FAULTS:
            first = next(iter(self._faults))
            raise TooLargeError(
                f"the dataset is over the limit of {MAX_FAULTS:,} faults; the first is {first}"
            )

    def warn(self, message: str, subject: Path | str | None = None) -> None:
        """Record a warning. All the subjects of one `message` are listed after it, on one line."""
        subjects = self._warnings.setdefault(message, {})
        if subject is not None:
            subjects[self.show(subject) if isinstance(subject, Path) else subject] = None

    @contextmanager
    def gathering(self, file: Path) -> Iterator[None]:
        """Record an error raised within as a fault of `file`, and go on."""
        try:
            yield
        except Error as error:
            self.fault(file, error)
        except OSError as error:
            self.fault(file, error.strerror)

    @contextmanager
    def requiring(self, file: Path) -> Iterator[None]:
        """Re-raise an error with `file`'s name, for a file that the dataset cannot do without."""
        try:
            yield
        except Error as error:
            raise type(error)(f"{self.show(file)}: {error}", code=error.code) from error
        except OSError as error:
            raise UnreadableError(f"{self.show(file)}: {error.strerror}") from error

    def refuse_faults(self, *, skippable: bool) -> None:
        if not self._faults:
            return
        count = len(self._faults)
        lines = list(self._faults)[:MAX_FAULTS_SHOWN]
        if count > len(lines):
            lines.append(f"and {count - len(lines)} more")
        advice = " (--skip-bad goes on without these files)" if skippable else ""
        heading = f"{count} fault{'s' * (count > 1)}{advice}:"
        raise UnreadableError("\n  ".join([heading, *lines]), code="bad_dataset")

    def warnings(self) -> tuple[str, ...]:
        notes = [
            f"{message}: {listing(subjects)}" if subjects else message
            for message, subjects in self._warnings.items()
        ]
        return (*notes, *(f"skipped {fault}" for fault in self._faults))
