"""The `examples` command and method, on a local registry."""

import os
from pathlib import Path

from everseg_core.errors import ParameterError
from everseg_registry.examples import forgetting
from everseg_registry.examples.model import ExampleList
from everseg_registry.registry import Registry


def examples_in(
    registry: Registry,
    name: str,
    out: str | os.PathLike[str] | None,
    forget: bool,
    batch: int | None,
    restore: int | None,
) -> ExampleList:
    if forget and restore is not None:
        raise ParameterError("give --forget or --restore, not both")
    kept = registry.examples(name)
    if not forget:
        forgetting.finish_forgetting(registry)
    if restore is not None:
        kept.restore(restore)
    listed = kept.read().listing()
    if not (listed.version or forget):
        registry.release().find(kept.name)  # Raises for an unknown name.
    if out is not None:
        from everseg_datasets.formats.examples import export

        export(listed, batch, kept.store.contents, Path(out))
    if not forget:
        return listed
    # Refuse to delete examples that someone added during the export.
    seen = None if out is None else listed.version
    left = forgetting.forget(registry, name, batch=batch, if_version=seen)
    # An interrupted first run can leave photos with no log. Otherwise, check that the class exists.
    if not (listed.version or (left.deleted and left.deleted.photos)):
        registry.release().find(kept.name)
    return left
