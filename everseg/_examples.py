"""What `examples` does, in a registry."""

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
        registry.release().find(kept.name)  # A name that nothing has is a mistake.
    if out is not None:
        from everseg_datasets.formats.examples import export

        export(listed, batch, kept.store.contents, Path(out))
    if not forget:
        return listed
    # What somebody added during the export was not exported.
    seen = None if out is None else listed.version
    left = forgetting.forget(registry, name, batch=batch, if_version=seen)
    # A first run that was cut off leaves photos, but no log that bears the class's name.
    if not (listed.version or (left.deleted and left.deleted.photos)):
        registry.release().find(kept.name)
    return left
