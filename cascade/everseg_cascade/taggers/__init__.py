"""Tags: from the classes' own routers, or from a tagger that has classes of its own."""

from collections.abc import Sequence
from typing import Protocol, Self

from everseg_cascade.features import Features
from everseg_cascade.taggers.kbk.tagger import KbkTagger
from everseg_core.answers import Tag
from everseg_core.options import TagOptions


class Tagger(Protocol):
    """One model for several classes. A release stores it whole, beside its class files."""

    @classmethod
    def load(cls, data: bytes, identity: str) -> Self:
        """Load a stored tagger, refusing one that was learned on another backbone `identity`."""
        ...

    @property
    def version(self) -> int: ...

    @property
    def classes(self) -> Sequence[str]: ...

    def tags(self, features: Features, named: set[str], options: TagOptions) -> list[Tag]:
        """Tag a photo. `named` are the requested classes, in this tagger's spelling."""
        ...


TAGGER_KINDS: dict[str, type[Tagger]] = {"kbk": KbkTagger}
