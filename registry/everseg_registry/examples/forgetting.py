"""Deleting examples for good. The deletion is logged first, so any process can finish it."""

from collections.abc import Sequence
from contextlib import suppress

from everseg_registry.errors import DamagedError
from everseg_registry.examples.model import Deletion, ExampleList, StoredExample
from everseg_registry.feature_cache import FeatureCache
from everseg_registry.jobs.previews import Previews
from everseg_registry.jobs.queue import JobQueue
from everseg_registry.registry import Registry
from everseg_registry.scratch import sweep_scratch


def forget(
    registry: Registry,
    name: str,
    *,
    photo: str | None = None,
    batch: int | None = None,
    if_version: int | None = None,
) -> ExampleList:
    """Delete one photo, one batch, or all of a class's examples. Learned versions remain.

    `if_version` is the photo's version if `photo` is given, and otherwise the set's.
    """
    examples = registry.examples(name)
    gone, photos = examples.record_forgetting(photo, batch, if_version)
    photos, left = photos + _erase(registry), []
    if running := sweep_scratch():
        folders = ", ".join(map(str, running))
        left.append(f"the temporary folders of running commands, until they end ({folders})")
    if waiting := JobQueue(registry).unfinished():
        left.append(f"the uploads of unfinished jobs, until they end ({', '.join(waiting)})")
    if registry.store.local is not registry.store:
        left.append("the S3 store, if it keeps versions or has yet to reclaim the space")
    deleted = Deletion(photos=photos, held_by=_holders(registry, gone), left=left)
    return examples.read().listing().model_copy(update={"deleted": deleted})


def finish_forgetting(registry: Registry) -> None:
    """Finish interrupted deletions, and drop local copies of photos forgotten elsewhere."""
    if _unerased(registry):
        _erase(registry)
    Previews(registry).sweep()
    FeatureCache().forget(registry.example_store.forgotten())
    sweep_scratch()


def _erase(registry: Registry) -> int:
    """Delete photos first, to free a full disk, and their log records last, to mark the end."""
    store, unerased = registry.example_store, _unerased(registry)
    registry.store.local.sweep(0)
    photos = store.delete_unused()
    FeatureCache().forget(store.forgotten())
    Previews(registry).sweep()
    JobQueue(registry).redact([one for examples in unerased.values() for one in examples])
    for folder, examples in unerased.items():
        store.erase(folder, examples)
    return photos


def _unerased(registry: Registry) -> dict[str, list[StoredExample]]:
    found = {}
    for folder in registry.example_store.folders():
        with suppress(DamagedError), registry.example_store.log(folder) as log:
            found[folder] = list(log.unerased)
    return {folder: examples for folder, examples in found.items() if examples}


def _holders(registry: Registry, gone: Sequence[StoredExample]) -> dict[str, list[str]]:
    names, newest, holders = {one.photo: one.name for one in gone}, registry.release(), {}
    for folder in registry.example_store.folders():
        with registry.example_store.log(folder) as log:
            if held := sorted(name for photo, name in names.items() if photo in log.history):
                holders[entry.name if (entry := newest.holder_of(log.name)) else log.name] = held
    return holders
