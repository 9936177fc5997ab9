"""What can be done to one class's examples."""

from collections.abc import Callable

from pydantic_core import to_json

from everseg_cascade.classes.names import check_name, name_key
from everseg_cascade.errors import ConflictError, NotFoundError
from everseg_registry.blobs import digest_of
from everseg_registry.examples.model import Example, ExampleSet, Kind, Labels, file_name
from everseg_registry.examples.storage import Contents, ExampleStore
from everseg_registry.release import Release


class ClassExamples:
    """They follow the class through renames, and may come before its first version."""

    def __init__(self, store: ExampleStore, release: Release, name: str) -> None:
        release.require_format_2("keeping examples")
        name = check_name(name)
        entry, class_id = release.holder_of(name), release.ids.get(name_key(name))
        self.store, self.name = store, entry.name if entry else name
        self._key = next((key for key, i in release.ids.items() if i == class_id), name_key(name))

    def read(self) -> ExampleSet:
        return self.store.read(self._key, self.name)

    def change(
        self, edit: Callable[[ExampleSet], ExampleSet], contents: Contents | None = None
    ) -> ExampleSet:
        return self.store.change(self._key, self.name, edit, contents or {})

    def find(self, photo: str, kept: ExampleSet | None = None, batch: int | None = None) -> Example:
        """With its newest labels, or those that it has in `batch`."""
        newest_first = reversed((kept or self.read()).examples)
        if not (
            found := next(
                (o for o in newest_first if o.photo == photo and batch in {None, o.batch}), None
            )
        ):
            message = f"{self.name!r} has no example {photo[:64]!r}"
            raise NotFoundError(message, code="unknown_example")
        return found

    def add(self, photo: bytes, name: str) -> Example:
        """Unlabelled. A photo that is here already stays as it is."""
        new = Example(photo=digest_of(photo), name=file_name(name), kind="unlabelled")

        def edit(kept: ExampleSet) -> ExampleSet:
            return kept if new.photo in kept.newest else kept.putting([new], _open_batch(kept))

        return self.find(new.photo, self.change(edit, {new.photo: photo}))

    def label(
        self, photo: str, seen: int, kind: Kind, labels: Labels | None, *, correction: bool
    ) -> Example:
        data = None if labels is None else to_json(labels)
        update = {"kind": kind, "labels": data and digest_of(data), "correction": correction}

        def edit(kept: ExampleSet) -> ExampleSet:
            changed = self._as_seen(kept, photo, seen).model_copy(update=update)
            return kept.putting([changed], _open_batch(kept))

        return self.find(photo, self.change(edit, {digest_of(data): data} if data else {}))

    def delete(self, photo: str, seen: int) -> ExampleSet:
        def edit(kept: ExampleSet) -> ExampleSet:
            self._as_seen(kept, photo, seen)
            return kept.without(lambda one: one.photo == photo)

        return self.change(edit)

    def forget(self, batch: int | None = None, if_version: int | None = None) -> ExampleSet:
        """Delete them all for good, or one batch. Versions that were learned from them stay."""

        def edit(kept: ExampleSet) -> ExampleSet:
            if if_version not in {None, kept.version}:
                raise _stale(
                    f"the examples of {self.name!r} are at version {kept.version}", if_version
                )
            if batch is not None and all(one.batch != batch for one in kept.examples):
                raise NotFoundError(f"{self.name!r} has no batch {batch}", code="unknown_batch")
            return kept.without(lambda one: batch in {None, one.batch})

        return self.change(edit)

    def _as_seen(self, kept: ExampleSet, photo: str, seen: int) -> Example:
        if (found := self.find(photo, kept)).version != seen:
            raise _stale(f"{found.name} is at version {found.version}", seen)
        return found


def _open_batch(kept: ExampleSet) -> int | None:
    """Changes made one by one are one batch, until something is learned from them."""
    last = max((one.batch for one in kept.examples), default=0)
    is_open = all(one.state == "pending" for one in kept.examples if one.batch == last)
    return last if last and is_open else None


def _stale(now: str, seen: int | None) -> ConflictError:
    return ConflictError(f"nothing was changed: {now}, not {seen}", code="stale_example")
