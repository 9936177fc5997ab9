"""Reading and changing a registry. Every change to its releases goes through `publish`."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cachetools import LRUCache

from everseg_cascade.classes.arbiter import fit_arbiter, row_order
from everseg_cascade.classes.card import Card
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.networks.backbone import BackboneFiles
from everseg_cascade.networks.reference import Reference
from everseg_cascade.networks.refiner_files import RefinerFiles, no_refiner
from everseg_core.errors import ConflictError, NotFoundError, ParameterError
from everseg_core.media.photo import naming
from everseg_core.names import name_key
from everseg_registry.aliases import Alias, Aliases
from everseg_registry.blobs import Blobs, digest_of
from everseg_registry.draft import ClassSettings, Draft
from everseg_registry.errors import DamagedError
from everseg_registry.examples.edits import ClassExamples
from everseg_registry.examples.storage import ExampleStore
from everseg_registry.history import History
from everseg_registry.notifications import Notifications, Topic
from everseg_registry.release import (
    MAX_NOTE_LENGTH,
    ArbiterEntry,
    Artifacts,
    BackboneEntry,
    ClassEntry,
    Release,
    ReleaseRef,
    release_ref,
    stale_release,
)
from everseg_registry.stores import Store, open_store

Edit = Callable[[Draft], None]


@dataclass(frozen=True)
class Addition:
    """A class file to be registered."""

    data: bytes
    layer: str | None = None
    source: str = "class file"
    """The file's name in error messages."""


@dataclass(frozen=True)
class Published:
    release: Release
    changed: bool
    """False if the newest release already matched the request."""
    classes: Sequence[ClassEntry] = ()
    """The classes that were registered or set."""


class Registry:
    """A registry. A change given `if_release` is refused unless that is the newest release."""

    def __init__(self, store: Store, notifications: Notifications | None = None) -> None:
        self.store = store
        self.notifications = notifications or Notifications.from_environment()
        self.blobs = Blobs(store)
        self.history = History(store)
        self.aliases = Aliases(store)
        self.example_store = ExampleStore(store)
        self._references: dict[str, Reference] = {}
        self._files: LRUCache[str, ClassFile] = LRUCache(20_000)
        self._lock = threading.Lock()

    @classmethod
    def open(cls, location: str | Path, notifications: Notifications | None = None) -> "Registry":
        registry = cls(open_store(location), notifications)
        registry.check_present()
        return registry

    def check_present(self) -> None:
        if not self.exists():
            where = self.store.location
            message = f"there is no registry at {where}; `everseg init --starter` creates one"
            raise NotFoundError(message, code="no_registry")

    def check_absent(self) -> None:
        if self.exists():
            message = f"there already is a registry at {self.store.location}"
            raise ConflictError(message, code="registry_exists")

    def exists(self) -> bool:
        return self.latest() > 0

    def latest(self) -> int:
        return self.history.latest()

    def release(self, which: ReleaseRef | None = None) -> Release:
        """The newest release, unless a number or an alias names another."""
        which = self.latest() if which is None else release_ref(which)
        if isinstance(which, int):
            return self.history.read(which)
        alias = self.aliases.get(which)
        if (release := self.history.read(alias.release)).digest != alias.digest:
            raise DamagedError(
                f"the alias {alias.name!r} points to a release {alias.release} that has since "
                "been replaced; set it again"
            )
        return release

    def backbone(self, release: Release) -> BackboneFiles:
        entry = release.backbone
        return BackboneFiles(
            entry.network,
            entry.identity,
            lambda part: self.blobs.path(entry.blobs[part]),
            entry.blobs.__getitem__,
        )

    def refiner(self, release: Release) -> RefinerFiles:
        if (entry := release.artifacts.refiner) is None:
            raise no_refiner(release.number)
        return RefinerFiles(
            entry.spec, entry.blobs, lambda part: self.blobs.path(entry.blobs[part])
        )

    def reference(self, release: Release) -> Reference:
        if (identity := release.backbone.identity) not in self._references:
            self._references[identity] = self.backbone(release).reference()
        return self._references[identity]

    def class_file(self, release: Release, entry: ClassEntry) -> ClassFile:
        with self._lock:
            file = self._files.get(entry.digest)
        if file is None:
            backbone, digest = release.backbone, entry.digest
            file = ClassFile.open(
                lambda: self.blobs.path(digest), backbone.network, backbone.identity
            )
            with self._lock:
                self._files[digest] = file
        return file

    def examples(self, name: str, release: Release | None = None) -> ClassExamples:
        release, live = release or self.release(), None
        if entry := release.holder_of(name):
            with suppress(DamagedError):  # A damaged class is relearned from its examples.
                live = self.class_file(release, entry).card
        return ClassExamples(self.example_store, release, name, live)

    def draft(self, base: Release | None = None) -> Draft:
        """Start a draft on `base`, by default the newest release. Editing it publishes nothing."""
        on = base or self.release()
        earlier = self.history.readable(on.number - 1)
        return Draft(on, lambda entry: self.class_file(on, entry).card, earlier)

    def create(
        self, backbone: BackboneFiles, shared: Artifacts, classes: Sequence[Addition] = ()
    ) -> Release:
        """Publish release 1, in a store that has been prepared. `shared` names stored blobs."""
        nothing = Release(
            number=0,
            parent=None,
            time=datetime.now(UTC),
            change="",
            note="",
            backbone=self._stored(backbone),
            classes=(),
            artifacts=shared,
            ids={},
            versions={},
        )
        draft = self.draft(nothing)
        self.adding(nothing, classes, replace=False)(draft)
        draft.changes = [f"create with {backbone.network.name} and {len(classes)} classes"]
        if (release := self._commit(draft, 1, "")) is None:
            self.check_absent()
        assert release is not None
        return release

    def register(
        self,
        classes: Sequence[Addition],
        *,
        replace: bool = False,
        note: str = "",
        if_release: int | None = None,
    ) -> Published:
        """Publish all the class files in one release, or none of them."""
        edit = self.adding(self.release(), classes, replace=replace)
        published = self.publish(edit, note, if_release)
        digests = {digest_of(addition.data) for addition in classes}
        entries = [entry for entry in published.release.classes if entry.digest in digests]
        return Published(published.release, published.changed, entries)

    def set(
        self,
        which: str | int,
        settings: ClassSettings,
        note: str = "",
        if_release: int | None = None,
    ) -> Published:
        ids = []

        def edit(draft: Draft) -> None:
            ids.append(draft.base.find(which).id)
            draft.set(ids[-1], settings)

            is_new_name = settings.name and name_key(settings.name) not in draft.base.ids
            if settings.name and is_new_name and self.examples(settings.name).read().history:
                message = f"the name {settings.name!r} has examples, for a class not yet learned"
                raise ConflictError(message, code="name_taken")

        published = self.publish(edit, note, if_release)
        return Published(published.release, published.changed, [published.release.find(ids[-1])])

    def remove(self, which: str | int, note: str = "", if_release: int | None = None) -> Published:
        return self.publish(lambda draft: draft.remove(draft.base.find(which).id), note, if_release)

    def rollback(self, to: ReleaseRef, note: str = "", if_release: int | None = None) -> Published:
        """Republish an earlier release's content. This works even if the newest is damaged."""
        old = self.release(to)
        return self.publish(lambda draft: draft.restore(old), note, if_release, past_damage=True)

    def upgrade(
        self,
        backbone: BackboneFiles,
        shared: Artifacts,
        note: str = "",
        if_release: int | None = None,
    ) -> Published:
        entry = self._stored(backbone)
        return self.publish(lambda draft: draft.upgrade(entry, shared), note, if_release)

    def move_alias(
        self,
        name: str,
        to: ReleaseRef,
        note: str = "",
        if_release: int | None = None,
        if_previous: int | None = None,
    ) -> Alias:
        """Move an alias, without a new release. With `if_previous`, it must be at that release."""
        _check_note(note)
        target, newest = self.release(to), self._newest(if_release, past_damage=True)[1]
        self._check_intact(target, newest, f"release {target.number} cannot be served")
        alias = self.aliases.move(name, target, if_previous, note)
        self.notifications.send(Topic.RELEASES)
        return alias

    def publish(
        self,
        edit: Edit,
        note: str = "",
        if_release: int | None = None,
        *,
        past_damage: bool = False,
    ) -> Published:
        """Apply `edit` to the newest release and publish it. If another writer wins, try again."""
        _check_note(note)
        while True:
            number, base = self._newest(if_release, past_damage=past_damage)
            draft = self.draft(base)
            edit(draft)
            if not draft.changes:
                return Published(base, changed=False)
            if release := self._commit(draft, number + 1, note):
                self.notifications.send(Topic.RELEASES)
                self.store.local.sweep()
                return Published(release, changed=True)
            time.sleep(random.uniform(0, 0.05))

    def adding(
        self, base: Release, classes: Sequence[Addition], *, replace: bool, store: bool = True
    ) -> Edit:
        """Check the files, and return an edit that adds them. It writes blobs if `store`."""
        checked: dict[str | int, tuple[Card, str, Addition]] = {}
        for addition in classes:
            with naming(addition.source):
                backbone = base.backbone
                card = ClassFile.from_bytes(addition.data, backbone.network, backbone.identity).card
                digest, key = digest_of(addition.data), name_key(card.name)
                same_class = checked.setdefault(base.ids.get(key, key), (card, digest, addition))
                if same_class[1] != digest:
                    raise ParameterError(
                        f"two of these files hold the class {card.name!r}; give only one"
                    )

        def edit(draft: Draft) -> None:
            for card, digest, addition in checked.values():
                draft.add(card, digest, addition.layer, replace=replace)
                if "examples" in card.settings:
                    kept = self.examples(card.name, draft.base).read()
                    if selection := kept.selection_of(card):
                        draft.use_examples(card.name, selection, kept.newest)
            for _, _, addition in checked.values() if store else ():
                self.blobs.put(addition.data)

        return edit

    def _newest(self, if_release: int | None, *, past_damage: bool) -> tuple[int, Release]:
        """The newest number and release. With `past_damage`, the newest readable release."""
        number = self.latest()
        release = next(self.history.readable(number), None) if past_damage else None
        release = release or self.history.read(number)
        if if_release is not None and if_release != number:
            change = release.change if release.number == number else "damaged"
            raise stale_release(if_release, number, change)
        return number, release

    def _stored(self, backbone: BackboneFiles) -> BackboneEntry:
        blobs = {part: self.blobs.put(backbone.path(part)) for part in backbone.parts}
        return BackboneEntry(network=backbone.network, identity=backbone.identity, blobs=blobs)

    def _commit(self, draft: Draft, number: int, note: str) -> Release | None:
        base = draft.base
        release = Release(
            number=number,
            parent=number - 1 or None,
            parent_digest=base.digest if base.digest and base.number == number - 1 else None,
            time=datetime.now(UTC),
            change=_summary(draft.changes),
            note=note,
            job=draft.job,
            backbone=draft.backbone,
            classes=tuple(sorted(draft.classes.values(), key=lambda entry: entry.id)),
            artifacts=draft.artifacts.model_copy(update={"arbiters": self._arbiters(draft)}),
            ids=draft.ids,
            versions=draft.versions,
            examples=draft.examples,
        )
        self._check_intact(release, base, "nothing was published")
        return self.history.append(release)

    def _check_intact(self, release: Release, newest: Release, outcome: str) -> None:
        """Raise if a blob is damaged, so that no release goes live that replicas cannot load."""
        networks = release.network_blobs.items() - newest.network_blobs.items()
        if faults := self.blobs.faults(release.class_blobs | dict(networks)):
            raise DamagedError(f"{outcome}: {faults[0]}; `everseg verify` says more")

    def _arbiters(self, draft: Draft) -> dict[str, ArbiterEntry]:
        """Refit the arbiter of each layer whose class files changed. Other layers keep theirs."""
        before = _layers(draft.fitted_for.classes)
        arbiters: dict[str, ArbiterEntry] = {}
        for layer, entries in _layers(draft.classes.values()).items():
            kept = draft.artifacts.arbiters.get(layer)
            unchanged = {e.digest for e in before[layer]} == {e.digest for e in entries}
            if unchanged and (kept is None or kept.classes is not None):
                arbiters |= {layer: kept} if kept else {}
                continue
            self.blobs.mirror(entry.digest for entry in entries)
            files = {entry.id: self.class_file(draft.base, entry) for entry in entries}
            if unchanged and kept:
                arbiters[layer] = ArbiterEntry(digest=kept.digest, classes=row_order(files))
            elif row_order(files):
                arbiter = fit_arbiter(files, self.reference(draft.base))
                digest = self.blobs.put(arbiter.to_bytes())
                arbiters[layer] = ArbiterEntry(digest=digest, classes=arbiter.ids)
        return arbiters


def _check_note(note: str) -> None:
    if len(note) > MAX_NOTE_LENGTH:
        raise ParameterError(f"a note may have at most {MAX_NOTE_LENGTH} characters")


def _layers(entries: Iterable[ClassEntry]) -> dict[str, list[ClassEntry]]:
    layers = defaultdict(list)
    for entry in entries:
        layers[entry.layer].append(entry)
    return layers


def _summary(changes: Sequence[str], most: int = 8) -> str:
    more = [f"and {len(changes) - most} more"] if len(changes) > most else []
    return ", ".join([*changes[:most], *more])
