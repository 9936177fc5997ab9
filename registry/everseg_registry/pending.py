"""What a run of `learn` has made, ready to publish. It lives here because job records carry it."""

from pathlib import Path

from everseg_core.base_model import ImmutableModel
from everseg_registry.learn_report import Learning


class TaggerStep(ImmutableModel):
    kind: str
    digest: str
    continues: str | None
    """The digest of the tagger that it was trained on from."""
    change: str


class PendingRelease(ImmutableModel):
    learning: Learning
    """Its classes name their files by digest."""
    after: int
    """The newest release when training began. Any that publishes this is later."""
    stay: tuple[str, ...] = ()
    """The classes for which no layer was chosen. They stay wherever they are by then."""
    set_aside: dict[str, tuple[int, ...]] = {}
    """By class, the entries of its examples that the gate refused."""
    tagger: TaggerStep | None = None
    """If so, the classes are this tagger's, and have no files of their own."""
    files: tuple[Path, ...] = ()
    """Its blobs on this machine, until they are stored."""
