"""Reading and publishing releases. There is no lock: the next release file is created only once."""

import json
import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cachetools import LRUCache

from everseg_cascade.classes.arbiter import fit_arbiter
from everseg_cascade.classes.card import Card
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.names import name_key
from everseg_cascade.errors import ConflictError, NotFoundError, ParameterError
from everseg_cascade.images.photo import naming
from everseg_cascade.networks.backbone import BackboneFiles
from everseg_cascade.networks.reference import Reference
from everseg_registry.blobs import Blobs, digest_of
from everseg_registry.draft import Draft
from everseg_registry.errors import DamagedError
from everseg_registry.notifications import Notifications, Topic
from everseg_registry.release import (
    ARBITER_PREFIX,
    MAX_NOTE_LENGTH,
    RELEASE_FORMAT,
    BackboneEntry,
    ClassEntry,
    Release,
)
from everseg_registry.stores import Store, open_store, read

_RELEASE_KEY = re.compile(r"releases/(\d{8})\.json")


@dataclass(frozen=True)
class Addition:
    """A class file on its way in."""

    data: bytes
    layer: str | None = None
    source: str = "class file"
    """What to call it in a refusal."""


@dataclass(frozen=True)
class Published:
    release: Release
    changed: bool
    """False where the live release already was what was asked for."""
    classes: Sequence[ClassEntry] = ()
    """The classes that were registered."""


class Registry:
    def __init__(self, store: Store, notifications: Notifications | None = None) -> None:
        self.store = store
        self.notifications = notifications or Notifications.from_environment()
        self.blobs = Blobs(store)
        self._latest = 0
        self._reference: Reference | None = None
        self._files: LRUCache[str, ClassFile] = LRUCache(20_000)
        self._lock = threading.Lock()

    @classmethod
    def open(cls, location: str | Path, notifications: Notifications | None = None) -> "Registry":
        registry = cls(open_store(location), notifications)
        registry.check_present()
        return registry

    def check_present(self) -> None:
        if not self.exists():
            message = f"there is no registry at {self.store.location}; `everseg init` creates one"
            raise NotFoundError(message, code="no_registry")

    def exists(self) -> bool:
        return self.latest() > 0

    def numbers(self) -> list[int]:
        matches = map(_RELEASE_KEY.fullmatch, self.store.keys("releases"))
        return [int(match[1]) for match in matches if match]

    def latest(self) -> int:
        """The live release's number. After the first call, this costs one look-up."""
        number = self._latest or max(self.numbers(), default=0)
        while self.store.exists(_release_key(number + 1)):
            number += 1
        self._latest = number
        return number

    def release(self, number: int | None = None) -> Release:
        """The live release, unless another is named."""
        number = self.latest() if number is None else number
        key = _release_key(number)
        missing = NotFoundError(f"there is no release {number}", code="unknown_release")
        if not _RELEASE_KEY.fullmatch(key):
            raise missing
        try:
            fields = json.loads(read(self.store, key))
            if fields["format"] != RELEASE_FORMAT:
                raise DamagedError(
                    f"{key} has format {fields['format']!r}, "
                    f"and this version of everseg reads format {RELEASE_FORMAT}",
                    code="unknown_format",
                )
            if fields["number"] != number:
                raise DamagedError(f"{key} is corrupt: it holds release {fields['number']!r}")
            return Release.model_validate(fields)
        except FileNotFoundError as error:
            raise missing from error
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedError(f"{key} is corrupt") from error

    def backbone(self, release: Release) -> BackboneFiles:
        entry = release.backbone
        return BackboneFiles(
            entry.network,
            entry.identity,
            lambda part: self.blobs.path(entry.blobs[part]),
            entry.blobs.__getitem__,
        )

    def reference(self, release: Release) -> Reference:
        if self._reference is None:
            self._reference = self.backbone(release).reference()
        return self._reference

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

    def create(self, backbone: BackboneFiles, classes: Sequence[Addition] = ()) -> Release:
        """Publish release 1."""
        self.check_absent()
        self.store.prepare()
        entry = BackboneEntry(
            network=backbone.network,
            identity=backbone.identity,
            blobs={part: self.blobs.put(backbone.path(part)) for part in backbone.parts},
        )
        nothing = Release(
            number=0,
            parent=None,
            time=datetime.now(UTC),
            change="",
            note="",
            backbone=entry,
            classes=(),
            artifacts={},
            issued={},
        )
        draft = Draft(nothing)
        self.adding(nothing, classes, replace=False)(draft)
        draft.changes = [f"create with {backbone.network.name} and {len(classes)} classes"]
        if (release := self._commit(draft, 1, "")) is None:
            self.check_absent()
        assert release is not None
        return release

    def check_absent(self) -> None:
        if self.exists():
            message = f"there already is a registry at {self.store.location}"
            raise ConflictError(message, code="registry_exists")

    def register(
        self, classes: Sequence[Addition], *, replace: bool = False, note: str = ""
    ) -> Published:
        """All of them in one release, or none."""
        published = self.publish(self.adding(self.release(), classes, replace=replace), note)
        digests = {digest_of(addition.data) for addition in classes}
        entries = [entry for entry in published.release.classes if entry.digest in digests]
        return Published(published.release, published.changed, entries)

    def remove(self, which: str | int, note: str = "") -> Published:
        return self.publish(lambda draft: draft.remove(which), note)

    def rollback(self, number: int, note: str = "") -> Published:
        """This works even where the live release cannot be read."""
        old = self.release(number)
        return self._publish(lambda draft: draft.restore(old), note, self._readable_from)

    def publish(self, edit: Callable[[Draft], None], note: str = "") -> Published:
        """Apply `edit` to the live release; on losing a race, to the winner's, until it lands."""
        return self._publish(edit, note, self.release)

    def _publish(
        self, edit: Callable[[Draft], None], note: str, base_at: Callable[[int], Release]
    ) -> Published:
        if len(note) > MAX_NOTE_LENGTH:
            raise ParameterError(f"a note may have at most {MAX_NOTE_LENGTH} characters")
        while True:
            latest = self.latest()
            draft = Draft(base_at(latest))
            edit(draft)
            if not draft.changes:
                return Published(draft.base, changed=False)
            if release := self._commit(draft, latest + 1, note):
                self.notifications.send(Topic.RELEASES)
                self.store.local.sweep()
                return Published(release, changed=True)
            time.sleep(random.uniform(0, 0.05))

    def _readable_from(self, number: int) -> Release:
        while True:
            try:
                return self.release(number)
            except (DamagedError, NotFoundError) as error:
                if error.code == "unknown_format" or number <= 1:
                    raise
            number -= 1

    def adding(
        self, base: Release, classes: Sequence[Addition], *, replace: bool
    ) -> Callable[[Draft], None]:
        """Check the files, and return the edit that adds them."""
        checked: dict[str, tuple[Card, str, Addition]] = {}
        for addition in classes:
            with naming(addition.source):
                backbone = base.backbone
                card = ClassFile.from_bytes(addition.data, backbone.network, backbone.identity).card
                digest = digest_of(addition.data)
                if checked.setdefault(name_key(card.name), (card, digest, addition))[1] != digest:
                    raise ParameterError(f"another of these files is also named {card.name!r}")

        def edit(draft: Draft) -> None:
            for card, digest, addition in checked.values():
                draft.add(card, digest, addition.layer, replace=replace)
            for _, _, addition in checked.values():
                self.blobs.put(addition.data)

        return edit

    def _commit(self, draft: Draft, number: int, note: str) -> Release | None:
        base = draft.base
        if draft.restored is None:
            self._fit_arbiters(draft)
        release = base.model_copy(
            update={
                "number": number,
                "parent": number - 1 or None,
                "time": datetime.now(UTC),
                "change": _summary(draft.changes),
                "note": note,
                "job": draft.job,
                "classes": tuple(sorted(draft.classes.values(), key=lambda entry: entry.id)),
                "artifacts": draft.artifacts,
                "issued": draft.issued,
            }
        )
        if draft.restored is not None:
            # Other edits have just stored what they add; this one trusts old blobs.
            for digest in release.digests:
                self.blobs.check(digest)
        created = self.store.create(
            _release_key(release.number), release.model_dump_json().encode()
        )
        return release if created else None

    def _fit_arbiters(self, draft: Draft) -> None:
        """Fit one for each layer whose classes changed. The others keep theirs, to the bit."""
        before, after = _layers(draft.base.classes), _layers(draft.classes.values())
        for layer in before.keys() | after.keys():
            if before[layer] == after[layer]:
                continue
            draft.artifacts.pop(ARBITER_PREFIX + layer, None)
            self.blobs.mirror(entry.digest for entry in after[layer])
            files = [self.class_file(draft.base, entry) for entry in after[layer]]
            if files := [file for file in files if file.card.head_kind is not None]:
                arbiter = fit_arbiter(files, self.reference(draft.base))
                draft.artifacts[ARBITER_PREFIX + layer] = self.blobs.put(arbiter.to_bytes())


def _layers(entries: Iterable[ClassEntry]) -> dict[str, set[ClassEntry]]:
    layers = defaultdict(set)
    for entry in entries:
        layers[entry.layer].add(entry)
    return layers


def _summary(changes: Sequence[str], most: int = 8) -> str:
    more = [f"and {len(changes) - most} more"] if len(changes) > most else []
    return ", ".join([*changes[:most], *more])


def _release_key(number: int) -> str:
    return f"releases/{number:08}.json"
