"""The next release while it is being edited: the rules for names, ids, versions and layers."""

from everseg_cascade.classes.card import Card
from everseg_cascade.classes.names import DEFAULT_LAYER, check_name, name_key
from everseg_cascade.errors import ConflictError
from everseg_registry.release import ClassEntry, Release

MAX_CLASS_ID = 65_535
"""What a 16-bit label map holds."""


class Draft:
    def __init__(self, base: Release) -> None:
        self.base = base
        self.classes = _by_key(base)
        self.artifacts = dict(base.artifacts)
        self.issued = dict(base.issued)
        self.changes: list[str] = []
        """In words. A draft without any is not published."""
        self.restored: Release | None = None
        self.job: str | None = None

    def add(self, card: Card, digest: str, layer: str | None, *, replace: bool) -> None:
        key = name_key(card.name)
        known = self.classes.get(key)
        layer = self.layer_for(card, digest, layer)
        if known is not None and known.digest == digest:
            if known.layer != layer:
                self.classes[key] = known.model_copy(update={"layer": layer})
                self.changes.append(f"move {known.name} to layer {layer}")
            return
        if not replace:
            self.check_new(card.name)
        class_id, version = self.issued.get(key, (len(self.issued) + 1, 0))
        if class_id > MAX_CLASS_ID:
            raise ConflictError(f"a registry holds at most {MAX_CLASS_ID} names", code="no_free_id")
        self.issued[key] = (class_id, version + 1)
        self.classes[key] = ClassEntry(
            name=card.name, id=class_id, layer=layer, version=version + 1, digest=digest
        )
        self.changes.append(f"{'add' if known is None else 'replace'} {card.name}")

    def check_new(self, name: str) -> None:
        if known := self.classes.get(name_key(name)):
            raise ConflictError(
                f"the class {known.name!r} exists; ask to replace it (--replace, or replace=true) "
                "to publish its next version",
                code="class_exists",
            )

    def remove(self, which: str | int) -> None:
        entry = self.base.find(which)
        del self.classes[name_key(entry.name)]
        self.changes.append(f"remove {entry.name}")

    def restore(self, old: Release) -> None:
        self.classes, self.artifacts, self.restored = _by_key(old), dict(old.artifacts), old
        self.changes.append(f"roll back to release {old.number}")

    def layer_for(self, card: Card, digest: str, asked: str | None) -> str:
        """The layer asked for; else a known class stays put, unless a new card names a layer."""
        known = self.classes.get(name_key(card.name))
        if asked is None and known and (known.digest == digest or card.layer == DEFAULT_LAYER):
            return known.layer
        layer = card.layer if asked is None else check_name(asked)
        spellings = {DEFAULT_LAYER, *(entry.layer for entry in self.classes.values())}
        return next((s for s in spellings if name_key(s) == name_key(layer)), layer)


def _by_key(release: Release) -> dict[str, ClassEntry]:
    return {name_key(entry.name): entry for entry in release.classes}
