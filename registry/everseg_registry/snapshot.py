"""A registry pinned to one release, so that all the stages of a long run read the same classes."""

from dataclasses import dataclass

from everseg_registry.examples.states import ExampleSet
from everseg_registry.registry import Registry
from everseg_registry.release import Release


@dataclass(frozen=True)
class Snapshot:
    registry: Registry
    release: Release | None
    """None where the registry does not exist yet."""

    @classmethod
    def newest(cls, registry: Registry) -> "Snapshot":
        return cls(registry, registry.release() if registry.exists() else None)

    @property
    def number(self) -> int:
        return self.release.number if self.release else 0

    def examples(self, name: str) -> ExampleSet:
        if self.release is None:
            return ExampleSet(name)
        return self.registry.examples(name, self.release).read()
