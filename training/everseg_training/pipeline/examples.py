"""Converting between training sets and the examples that a registry keeps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic_core import to_json

from everseg_core.errors import ConflictError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo
from everseg_datasets import Dataset
from everseg_datasets.report import listing
from everseg_registry.blobs import digest_of
from everseg_registry.examples.areas import labelled_area
from everseg_registry.examples.model import Kind, Labels, StoredExample, file_name
from everseg_registry.examples.readings import as_kept, reading_to_keep
from everseg_registry.examples.states import ExampleSet
from everseg_registry.examples.storage import Contents, ExampleStore
from everseg_registry.learn_options import LearnOptions
from everseg_training.cache import part_folder
from everseg_training.folds import content_digest, shuffle_key
from everseg_training.inputs import Request
from everseg_training.training_set import Positive, Target, TrainingSet

MAX_NEGATIVES = 1000
"""The most negatives kept from one batch's datasets. Explicit negatives are all kept."""
_SMALL_BATCH = 20
"""A batch this small, for an existing class, is taken to be corrections of its mistakes."""


@dataclass(frozen=True)
class ExampleBatch:
    examples: Sequence[StoredExample]
    contents: Contents
    noes: frozenset[str]
    """The photos that the user named as negatives, rather than left without a label."""
    yeses: frozenset[str]
    """The photos that the user named as positives."""
    options: LearnOptions
    store: ExampleStore
    warnings: Sequence[str]

    def new_to(self, kept: ExampleSet) -> list[StoredExample]:
        """Skip unchanged examples, except under `--replace`.

        An image-level label never overwrites a mask, and a dataset overwrites labels that were
        made by hand only under `--force` or `--replace`.
        """
        spared = {} if self._overrides else self._contradicted(kept)
        known, new, unmasked = {one.photo: one for one in kept.current}, [], []
        for one in self.examples:
            old = known.get(one.photo)
            if old and old.kind == "mask" and one.kind == "negative" and one.photo not in self.noes:
                unmasked.append(one.name)
            if old and (one.photo in spared or _says_less(one, old)):
                one = old
            is_same = old and (old.kind, old.labels, old.reading) == (
                one.kind,
                one.labels,
                one.reading,
            )
            if self.options.replace or not (old and is_same and old.correction >= one.correction):
                new.append(one)
        if unmasked and not self.options.force:
            raise ConflictError(
                f"these photos have a kept mask of {kept.name!r}, and no label in the dataset: "
                f"{listing(sorted(unmasked), 30)}. Label them or leave them out; or --force makes "
                "them negatives",
                code="masks_would_be_lost",
            )
        return new

    def warnings_on(self, kept: ExampleSet) -> Iterator[str]:
        if names := sorted(self._contradicted(kept).values()):
            outcome = "replaced" if self._overrides else "kept; --force takes the dataset's"
            yield (
                f"the dataset's labels of {kept.name!r} differ from those made by hand in "
                f"{listing(names, 30)}. The hand-made labels were {outcome}"
            )

    @property
    def _overrides(self) -> bool:
        return self.options.force or self.options.replace

    def _contradicted(self, kept: ExampleSet) -> dict[str, str]:
        """The names, by digest, of the photos whose hand-made labels a dataset would change."""

        def is_hand_made(old: StoredExample) -> bool:
            if old.photo in kept.labelled_by_hand:
                return True
            # Rejected regions also come from another registry's export.
            labels = self.store.labels(old) if old.correction else None
            return labels is not None and labels.rejected is not None

        known, answered = {one.photo: one for one in kept.current}, self.yeses | self.noes
        return {
            one.photo: one.name
            for one in self.examples
            if (old := known.get(one.photo)) and one.photo not in answered
            if (old.kind, old.labels) != (one.kind, one.labels)
            if not (_says_less(one, old) or _says_less(old, one)) and is_hand_made(old)
        }


def _says_less(one: StoredExample, other: StoredExample) -> bool:
    return one.kind == "unlabelled" or (one.kind, other.kind) == ("positive", "mask")


def batch_of(
    given: TrainingSet,
    datasets: Sequence[Dataset],
    request: Request,
    store: ExampleStore,
    *,
    is_first: bool,
) -> ExampleBatch:
    exports = [dataset for dataset in datasets if dataset.notes and dataset.spelling(given.name)]
    others = [path for path in given.negatives if path not in given.corrections]
    kept_others = others if exports else others[:MAX_NEGATIVES]
    are_picked = not (is_first or exports) and len(given.positives) + len(others) <= _SMALL_BATCH
    contents: dict[str, bytes | Path] = {}

    def example(path: Path, kind: Kind, labels: Labels | None = None) -> StoredExample:
        contents[photo := content_digest(path)], digest = path, None
        if labels is not None:
            data = to_json(labels)
            contents[digest := digest_of(data)] = data
        correction = are_picked or path in given.corrections
        return StoredExample(
            photo=photo,
            name=file_name(path.name),
            kind=kind,
            labels=digest,
            correction=correction,
            reading=reading_to_keep(Photo.from_path(path)),
        )

    waiting = (p for one in exports for p, note in one.notes.items() if note.kind == "unlabelled")
    examples = [
        *(example(path, "unlabelled") for path in waiting),
        *(example(path, "negative") for path in kept_others),
        *(example(path, "positive") for path in given.unmasked),
        *(example(one.image, "mask", _labels(one)) for one in given.positives if one.read_target),
        *(example(path, "negative") for path in given.negatives if path in given.corrections),
    ]
    warning = f"{len(kept_others):,} of the {len(others):,} photos without {given.name!r} are kept"
    return ExampleBatch(
        list({one.photo: one for one in examples}.values()),
        contents,
        frozenset(map(content_digest, request.answers.negatives)),
        frozenset(map(content_digest, request.answers.positives)),
        request.options,
        store,
        [warning] * (len(kept_others) < len(others)),
    )


def _labels(positive: Positive) -> Labels:
    assert positive.read_target is not None
    target, objects = positive.read_target(), positive.objects()
    void, rejected = (
        Rle.encode(mask) if mask is not None and mask.any() else None
        for mask in (target.void, target.rejected)
    )
    labels = Labels(objects=tuple(objects), void=void, rejected=rejected)
    if objects and (_target(labels).mask == target.mask).all():
        return labels
    return labels.model_copy(update={"objects": (Rle.encode(target.mask),), "separate": False})


def _target(labels: Labels) -> Target:
    void, rejected = (mask.decode() if mask else None for mask in (labels.void, labels.rejected))
    return Target.of(Rle.union(labels.objects).decode(), void, rejected)


class ExampleFiles:
    """Examples as files on this machine."""

    def __init__(self, store: ExampleStore, at_hand: Contents, folder: Path) -> None:
        self._store, self._at_hand, self._folder = store, at_hand, folder
        self._paths: dict[str, Path] = {}

    def path(self, example: StoredExample) -> Path:
        """The file to learn from: the photo or, for a negative with void, its labelled area."""
        labels = self._store.labels(example) if example.kind == "negative" else None
        if labels is None or labels.void is None:
            return self.whole(example)
        folder = self._folder / f"{example.labels}" / part_folder(example.photo)
        if not (path := folder / file_name(example.name)).exists():
            folder.mkdir(parents=True)
            path.write_bytes(labelled_area(self.whole(example).read_bytes(), labels.void))
        return path

    def whole(self, example: StoredExample) -> Path:
        """The whole photo's file. It keeps its own name, for messages, unless that is taken."""
        if example.photo not in self._paths:
            name = file_name(example.name)
            if (path := self._folder / name).exists():
                path = self._folder / f"{example.photo[:12]}-{name}"
            if isinstance(source := self._at_hand.get(example.photo), Path):
                path.write_bytes(as_kept(source.read_bytes(), example))
            else:
                path.write_bytes(self._store.photo(example))
            self._paths[example.photo] = path
        return self._paths[example.photo]

    def training_set(self, examples: Sequence[StoredExample], like: TrainingSet) -> TrainingSet:
        ordered = sorted(examples, key=lambda one: shuffle_key(self.path(one), like.seed))
        negatives = [one for one in ordered if one.kind == "negative"]
        return replace(
            like,
            positives=[self._positive(one) for one in ordered if one.kind == "mask"],
            negatives=[self.path(one) for one in sorted(negatives, key=lambda o: not o.correction)],
            unmasked_positives=[self.path(one) for one in ordered if one.kind == "positive"],
            corrections=frozenset(self.path(one) for one in ordered if one.correction),
        )

    def _positive(self, example: StoredExample) -> Positive:
        if isinstance(data := self._at_hand.get(example.labels or ""), bytes):
            labels: Labels | None = Labels.model_validate_json(data)
        else:
            labels = self._store.labels(example)
        assert labels is not None
        objects = labels.objects if labels.separate else ()
        return Positive(self.path(example), partial(_target, labels), lambda: objects)
