"""What a run of `learn` has made, ready to publish. It lives here because job records carry it."""

from pathlib import Path

from everseg_core.base_model import ImmutableModel
from everseg_registry.learn_report import Learning


class TaggerStep(ImmutableModel):
    kind: str
    digest: str
    continues: str | None
    """The digest of the tagger that training started from."""
    change: str


class PendingRelease(ImmutableModel):
    learning: Learning
    """The report. Its classes identify their files by digest."""
    after: int
    """The number of the newest release when training began."""
    stay: tuple[str, ...] = ()
    """The classes with no layer chosen. Each keeps the layer that it has when this is published."""
    set_aside: dict[str, tuple[int, ...]] = {}
    """The example log entries that the gate refused, by class."""
    tagger: TaggerStep | None = None
    """If set, the classes belong to this tagger and have no class files."""
    files: tuple[Path, ...] = ()
    """The local files to store as blobs."""
