"""The next release while it is being edited: the rules for names, ids, versions and layers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Annotated

from pydantic import ConfigDict, Field

from everseg_cascade.classes.card import Card, Name
from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ConflictError
from everseg_core.names import DEFAULT_LAYER, check_name, name_key
from everseg_registry.errors import DamagedError
from everseg_registry.release import (
    Artifacts,
    BackboneEntry,
    ClassEntry,
    ExamplesLearned,
    Release,
    Selection,
)

MAX_CLASS_ID = 65_535
"""The largest value of a 16-bit label map."""

_Confidence = Annotated[float, Field(ge=0, le=1, strict=True)]


class ClassSettings(ImmutableModel):
    """A change to a class's settings. Omitted fields stay as they are."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    name: Name | None = None
    layer: Name | None = None
    min_confidence: _Confidence | None = None
    """The class is present above this confidence. Null restores the default."""
    min_instance_confidence: _Confidence | None = None
    """An instance is listed above this confidence. Null restores the default."""
    min_area: int | None = Field(default=None, ge=0, lt=2**53, strict=True)
    """Objects and mask parts with fewer pixels are dropped."""


class Draft:
    def __init__(
        self, base: Release, card_of: Callable[[ClassEntry], Card], earlier: Iterable[Release] = ()
    ) -> None:
        """Start from `base`. `earlier` are the releases before it, newest first, read on demand."""
        self.base, self._card_of = base, card_of
        self.backbone, self.artifacts = base.backbone, base.artifacts
        self.examples = dict(base.examples)
        self.classes = {entry.id: entry for entry in base.classes}
        self.ids, self.versions = dict(base.ids), dict(base.versions)
        self.changes: list[str] = []
        """A description of each change. A draft with none is not published."""
        self.job: str | None = None
        self.fitted_for = base
        """The release whose classes the arbiters in `artifacts` were fitted for."""
        self._earlier: Iterator[Release] = iter(earlier)
        self._last_seen: dict[int, ClassEntry] = {}

    def add(self, card: Card, digest: str, layer: str | None, *, replace: bool) -> None:
        """Add a class file. A class that exists, or once did, keeps its id and settings."""
        live, known = self._live(card.name), self._known(card.name)
        is_same_file = known is not None and known.digest == digest
        layer = self.layer_for(card.name, layer, None if is_same_file else card.layer)
        if live is not None and is_same_file:
            self.set(live.id, ClassSettings(layer=layer))
            return
        if not replace:
            self.check_new(card.name)
        class_id = self.reserve(card.name)
        self.versions[class_id] += 1
        renamed = known is not None and name_key(known.name) != name_key(card.name)
        self.classes[class_id] = entry = ClassEntry(
            name=known.name if known and renamed else card.name,
            id=class_id,
            layer=layer,
            version=self.versions[class_id],
            digest=digest,
            min_confidence=self._min_confidence_for(card, known),
            min_instance_confidence=known and known.min_instance_confidence,
            min_area=known and known.min_area,
        )
        self.changes.append(f"{'add' if live is None else 'replace'} {entry.name}")

    def _min_confidence_for(self, card: Card, known: ClassEntry | None) -> float | None:
        """The `min_confidence` that a user set by hand, or else the one on the new card."""
        if known and known.min_confidence is not None:
            with suppress(DamagedError):  # A damaged file must not block its own replacement.
                if known.min_confidence == self._card_of(known).settings.get("min_confidence"):
                    return card.min_confidence if card.format >= 3 else known.min_confidence
            return known.min_confidence
        return card.min_confidence

    def use_examples(self, name: str, selection: Selection, newest: int) -> None:
        """Record the examples that a just-added version was learned from.

        `newest` is the last log entry that any earlier version learned from.
        """
        learned = ExamplesLearned(live=selection, newest=max(newest, selection.through))
        self.examples[self.reserve(name)] = learned

    def reserve(self, name: str) -> int:
        """Return the id of the class with this name, and assign one if it has none."""
        if name_key(name) not in self.ids:
            if (class_id := len(self.versions) + 1) > MAX_CLASS_ID:
                message = f"a registry holds at most {MAX_CLASS_ID} classes"
                raise ConflictError(message, code="no_free_id")
            self.ids[name_key(name)], self.versions[class_id] = class_id, 0
        return self.ids[name_key(name)]

    def check_new(self, name: str) -> None:
        if live := self._live(name):
            now = "" if name_key(live.name) == name_key(name) else f" (once {name!r})"
            raise ConflictError(
                f"the class {live.name!r}{now} exists; ask to replace it (--replace, or "
                "replace=true) to publish its next version",
                code="class_exists",
            )

    def layer_for(self, name: str, asked: str | None, suggested: str | None = None) -> str:
        """Choose the layer: `asked`, then a new card's `suggested`, then the class's last one."""
        if asked is None and suggested in {None, DEFAULT_LAYER} and (known := self._known(name)):
            return self._spelling(known.layer)
        return self._spelling((suggested or DEFAULT_LAYER) if asked is None else check_name(asked))

    def set(self, class_id: int, settings: ClassSettings) -> None:
        entry = self.classes[class_id]
        update: dict[str, object] = {}
        if settings.layer and (layer := self._spelling(settings.layer)) != entry.layer:
            update["layer"] = layer
            self.changes.append(f"move {entry.name} to layer {layer}")
        for field in ("min_confidence", "min_instance_confidence", "min_area"):
            setting = getattr(settings, field)
            if field in settings.model_fields_set and setting != getattr(entry, field):
                update[field] = setting
                value = "the default" if setting is None else f"{setting:.15g}"
                self.changes.append(f"set {field} of {entry.name} to {value}")
        if settings.name and settings.name != entry.name:
            if self.ids.setdefault(name_key(settings.name), class_id) != class_id:
                message = f"the name {settings.name!r} belongs, or once belonged, to another class"
                raise ConflictError(message, code="name_taken")
            update["name"] = settings.name
            self.changes.append(f"rename {entry.name} to {settings.name}")
        self.classes[class_id] = entry.model_copy(update=update)

    def remove(self, class_id: int) -> None:
        self.changes.append(f"remove {self.classes.pop(class_id).name}")

    def set_tagger(self, kind: str, digest: str, change: str) -> None:
        taggers = self.artifacts.taggers | {kind: digest}
        self.artifacts = self.artifacts.model_copy(update={"taggers": taggers})
        self.changes.append(change)

    def restore(self, old: Release) -> None:
        """Restore a release's classes, artifacts and examples. No id or version is reused."""
        self.changes.append(f"roll back to release {old.number}")
        now, then = self.artifacts.taggers, old.artifacts.taggers
        self.changes += [
            f"{'restore' if kind in then else 'remove'} the {kind.upper()} tagger"
            for kind in sorted(now.keys() | then.keys())
            if now.get(kind) != then.get(kind)
        ]
        self.classes = {entry.id: entry for entry in old.classes}
        self.backbone, self.artifacts, self.fitted_for = old.backbone, old.artifacts, old
        for class_id, learned in self.examples.items():
            then_learned = old.examples.get(class_id)
            live = then_learned and then_learned.live
            self.examples[class_id] = learned.model_copy(update={"live": live})

    def upgrade(self, backbone: BackboneEntry, shared: Artifacts) -> None:
        """Switch to this everseg version's backbone graphs and shared artifacts."""
        if backbone != self.backbone:
            self.changes.append("update the backbone's graphs")
        if shared.confidence != self.artifacts.confidence:
            self.changes.append("update the confidence weights")
        if shared.refiner != (old := self.artifacts.refiner):
            verb = "add" if old is None else "remove" if shared.refiner is None else "update"
            self.changes.append(f"{verb} the refiner")
        kept = {"arbiters": self.artifacts.arbiters, "taggers": self.artifacts.taggers}
        self.backbone = backbone
        self.artifacts = shared.model_copy(update=kept)

    def _live(self, name: str) -> ClassEntry | None:
        return self.classes.get(self.ids.get(name_key(name), 0))

    def _known(self, name: str) -> ClassEntry | None:
        """The class's current entry or, if it was removed, its last one."""
        class_id = self.ids.get(name_key(name), 0)
        if class_id in self.classes or not self.versions.get(class_id):
            return self.classes.get(class_id)
        while class_id not in self._last_seen and (release := next(self._earlier, None)):
            self._last_seen = {entry.id: entry for entry in release.classes} | self._last_seen
        return self._last_seen.get(class_id)

    def _spelling(self, layer: str) -> str:
        spellings = {DEFAULT_LAYER, *(entry.layer for entry in self.classes.values())}
        return next((s for s in spellings if name_key(s) == name_key(layer)), layer)
