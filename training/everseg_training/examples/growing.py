"""One class through `learn --add`.

Its batch is kept first, as pending, and the class is learned from all that is kept by then. So of
two people who add at once, the later one's version holds both batches.
"""

import math
from pathlib import Path

from pydantic_core import to_json

from everseg_cascade.errors import ConflictError, ParameterError
from everseg_cascade.images.photo import Size
from everseg_cascade.options import SegmentOptions
from everseg_registry.blobs import digest_of
from everseg_registry.examples.model import Example, ExampleSet
from everseg_registry.learn_report import Growth, Preview
from everseg_registry.registry import Registry
from everseg_registry.release import Release
from everseg_registry.trained import ExamplesUsed
from everseg_training.cascades import arbiter_of, cascade_of, member_of
from everseg_training.examples.gate import Judgement, judge
from everseg_training.examples.labelling import Materials, as_examples
from everseg_training.features import encode_as_served
from everseg_training.networks.opening import Networks
from everseg_training.training_set import Recipe, TrainingSet

_PREVIEWS, _PREVIEW_SIDE = 8, 320


class Growing:
    def __init__(
        self,
        given: TrainingSet,
        recipe: Recipe,
        registry: Registry,
        networks: Networks,
        folder: Path,
    ) -> None:
        """A dry run keeps nothing: the batch is added only in memory."""
        self._recipe, self._engine = recipe, networks.engine
        self._examples = registry.examples(given.name) if networks.release else None
        before = self._examples.read() if self._examples else ExampleSet(name=given.name)
        live = networks.release and networks.release.holder_of(given.name)
        self._live = live and registry.blobs.path(live.digest)
        batch, contents = as_examples(given, is_first=recipe.replace or not before.accepted)
        self._own: list[Example] = []

        def add(kept: ExampleSet) -> ExampleSet:
            if recipe.force and not batch:
                refused = [one.batch for one in kept.examples if one.state == "refused"]
                return kept.moving(sorted(refused)[-1:], "refused", "pending")
            # Without a batch, a fresh start is from all that is in use.
            after = kept.adding(batch or kept.current, afresh=recipe.replace)
            self._own = [one for one in after.examples if one.version > kept.version]
            return after

        self._kept = kept = (
            add(before)
            if recipe.dry_run or not self._examples
            else self._examples.change(add, contents)
        )
        self._used = [
            one
            for one in (self._own if recipe.replace else kept.current)
            if one.kind != "unlabelled"
        ]
        self._pending = [one for one in self._used if one.state == "pending"]
        if not any(one.kind in {"mask", "positive"} for one in self._used):
            raise ParameterError(f"{given.name!r} has no example that shows it", code="empty_class")
        self._materials = Materials(registry.example_store, contents, folder)
        self.training_set = self._materials.training_set(self._used, given)
        self.judgement: Judgement | None = None

    @property
    def used(self) -> ExamplesUsed:
        listed = sorted((one.photo, one.kind, one.labels or "") for one in self._used)
        afresh = self._own[0].batch if self._recipe.replace else None
        return ExamplesUsed(
            version=self._kept.edited, digest=digest_of(to_json(listed)), afresh=afresh
        )

    @property
    def is_refused(self) -> bool:
        return bool(self.judgement and self.judgement.worse and not self._recipe.force)

    def judge(self) -> None:
        """A batch that makes the class worse is set aside."""
        accepted = self._kept.accepted
        if (
            self._recipe.replace
            or not self._pending
            or all(one.kind == "negative" for one in accepted)
        ):
            return
        old = self._materials.training_set(accepted, self.training_set)
        added = {self._materials.path(one) for one in self._pending}
        self.judgement = judge(old, self.training_set, added, self._engine)
        if self.is_refused and self._examples and not self._recipe.dry_run:
            self._examples.change(lambda kept: kept.moving(self._batches, "pending", "refused"))

    def report(self, file: Path) -> Growth:
        judged = self.judgement
        return Growth(
            added=len(self._pending),
            batch=max(self._batches, default=None),
            after=judged and judged.after,
            worse=bool(judged and judged.worse),
            blame=[path.name for path in judged.blame] if judged else [],
            previews=self._previews(file) if self._recipe.dry_run else [],
        )

    @property
    def _batches(self) -> set[int]:
        """This run's own, or else all that wait."""
        return {one.batch for one in self._own or self._pending}

    def _previews(self, file: Path) -> list[Preview]:
        engine = self._engine
        members = [path and member_of(path.read_bytes(), 1, engine) for path in (self._live, file)]
        sides = [
            cascade_of([member], engine, arbiter_of([member], engine))
            if member and member.has_head
            else None
            for member in members
        ]
        previews = []
        for one in sorted(self._used, key=lambda one: (-one.version, one.kind != "mask"))[
            :_PREVIEWS
        ]:
            photo, features = encode_as_served(
                engine, self._materials.path(one), self.training_set.patches
            )
            size = Size(*(math.ceil(side * _PREVIEW_SIDE / max(photo.size)) for side in photo.size))
            found = (
                side and side.segment_features(features, size, SegmentOptions()).segments
                for side in sides
            )
            live, after = (segments[0].rle if segments else None for segments in found)
            previews.append(Preview(photo=one.photo, name=one.name, live=live, next=after))
        return previews


def check_can_grow(name: str, registry: Registry, release: Release) -> None:
    """Learning from the new photos alone would drop whatever the live version knows."""
    kept = registry.examples(name).read()
    if (live := release.holder_of(name)) and not kept.accepted:
        if kept.current and ExamplesUsed.of(registry.class_file(release, live).card):
            return  # It was published a moment ago, and they are about to be accepted.
        raise ConflictError(
            f"{live.name!r} has a version but no kept examples, so there is nothing to add to. "
            "Give all its photos, old and new, with --add --replace to start keeping them",
            code="no_examples",
        )
