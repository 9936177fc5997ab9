"""Running a cascade over a dataset, and summarising the results."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from everseg_cascade.cascade import Cascade
from everseg_cascade.inference import Inference
from everseg_cascade.objects.listing import list_objects
from everseg_core.answers import Instance, Segment, Tag
from everseg_core.arrays import Bools
from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError
from everseg_core.media.photo import Size
from everseg_core.names import name_key
from everseg_core.options import InstanceOptions, SegmentOptions, TagOptions
from everseg_datasets import Box, Dataset, Sample
from everseg_datasets import Instance as LabelledObject
from everseg_datasets.report import listing
from everseg_datasets.splits import role_of
from everseg_registry.follower import Loaded
from everseg_training.boxes import box_mask
from everseg_training.cache import derived_from
from everseg_training.evaluation.counting import Counts
from everseg_training.evaluation.mask_ap import MaskAp
from everseg_training.evaluation.metrics import (
    PixelCounts,
    average_precision,
    best_threshold,
    mean_of,
    percent,
)
from everseg_training.features import encode_as_served
from everseg_training.progress import track_map


class ClassScore(ImmutableModel):
    """One class's metrics, in percent. None where nothing could be measured."""

    iou: float | None
    ap: float | None
    recall: float | None
    """The share of images with the class in which it is `present`."""
    false_alarms: float | None
    """The share of images without the class in which it is `present`."""
    images: int
    suggested_min_confidence: float | None = None
    """The threshold with the best F1 on these images, from 0 to 1, for `everseg set`."""

    boundary_iou: float | None = None
    mask_ap: float | None = None
    mask_ap50: float | None = None
    box_ap50: float | None = None
    """Set if the labels are boxes. The three metrics below then compare boxes too."""
    count_error: float | None = None
    """The mean relative error of a photo's object count, with default options."""
    object_precision: float | None = None
    """The share of objects listed by default that match a true one at an IoU of 0.5."""
    object_recall: float | None = None
    """The share of true objects that are matched."""
    unchecked: int = 0
    """The images skipped as not the class's kind of photo. They count as nothing found."""


class Evaluation(ImmutableModel):
    release: int
    images: int
    miou_without_background: float | None
    miou: float | None
    """The mean IoU with the background counted as a class."""
    map: float | None
    background_iou: float | None
    classes: dict[str, ClassScore]

    boundary_iou: float | None = None
    mask_ap: float | None = None
    mask_ap50: float | None = None
    box_ap50: float | None = None
    count_error: float | None = None
    object_precision: float | None = None
    object_recall: float | None = None
    skipped: list[str] = []
    """The dataset's classes that the release lacks."""
    truncated: dict[str, int] = {}
    """By class, the number of images whose answers were truncated by a limit."""


@dataclass(frozen=True)
class TagResult:
    """One class in one image."""

    truth: bool
    confidence: float
    present: bool
    routed: bool
    """Whether the router passed it. If not, no `min_confidence` makes it present."""
    unchecked: bool


@dataclass(frozen=True)
class ImagePredictions:
    """A cascade's predictions for one image."""

    size: Size
    tags: list[Tag]
    routed: set[str]
    segments: list[Segment]
    instances: list[Instance]
    """All detections at any confidence, since AP ranks them."""
    counted: list[Instance]
    """The detections that a request with default options lists."""
    truncated: set[str]
    unchecked: set[str]


class Scorecard:
    """Gathers one cascade's answers, image by image, for the classes it shares with a dataset."""

    def __init__(
        self,
        cascade: Cascade,
        dataset: Dataset,
        classes: Sequence[str],
        options: SegmentOptions,
        tagger: str = "default",
        ids: Mapping[str, int] | None = None,
        instances: bool = False,
    ) -> None:
        """`ids` maps name keys to class ids, so that a dataset's name finds a renamed class."""
        self.cascade, self.options = cascade, options
        if tagger == "default":
            names = {member.id: member.name for member in cascade.members}
            known = {key: names[i] for key, i in (ids or {}).items() if i in names}
            known |= {name_key(name): name for name in names.values()}
            with_masks = {member.name for member in cascade.members if member.has_head}
        else:
            known = {name_key(name): name for name in cascade.tagger(tagger).classes}
            with_masks = set()
        self.names = {known[name_key(n)]: n for n in classes if name_key(n) in known}
        """Maps the release's class names to the dataset's."""
        self.tag_options = TagOptions.among(dict(options, classes=(*self.names,), tagger=tagger))
        self.masked = [
            name
            for own, name in self.names.items()
            if own in with_masks and name not in dataset.tag_only
        ]
        with_boxes = {box.label for sample in dataset.samples for box in sample.boxes}
        self._boxed = [
            name
            for own, name in self.names.items()
            if instances and own in with_masks and name in with_boxes & dataset.tag_only
        ]
        counted = [*self.masked, *self._boxed]
        own_counted = tuple(own for own, name in self.names.items() if name in counted)
        self._counting = InstanceOptions.among(
            dict(options, min_confidence=None, classes=own_counted)
        )
        cascade.check(self._counting if instances else options)
        self.counts, self._truncated = Counts(counted), Counter[str]()
        self.pixels = PixelCounts(self.masked)
        self._objects = MaskAp(counted) if instances else None
        self._listed = MaskAp(counted)
        self._skipped = [
            n for n in dataset.image_counts() if n in classes and name_key(n) not in known
        ]
        self.outcomes: dict[str, list[TagResult]] = {name: [] for name in self.names.values()}
        self.image_scores: list[tuple[float, Sample]] = []
        """From 0 to 1: each image's mean IoU or, without masks, 1 minus its worst tag's error."""

    def ask(self, inference: Inference) -> ImagePredictions:
        """Predict one image. This is thread-safe."""
        cascade, segments, instances, counted = self.cascade, [], [], []
        photo, truncated, unchecked = inference.photo, set[str](), set[str]()
        tags = cascade.tags(inference, self.tag_options).tags if self.names else []
        routed = {tag.label for tag in tags}
        if self.tag_options.tagger == "default":
            routed = {
                m.name for m in cascade.route(inference, self.options, lambda _: False).routed
            }
        if self.masked:
            masks = cascade.segment(inference, self.options)
            segments, truncated, unchecked = masks.segments, {*masks.truncated}, {*masks.unchecked}
        if self._counting.classes and self._objects is not None:
            found = cascade.find_objects(inference, self._counting)
            unfiltered = InstanceOptions(min_confidence=0, max_objects=sys.maxsize)
            instances = list_objects(found, photo, unfiltered, cascade.release).instances
            plain = list_objects(found, photo, self._counting, cascade.release)
            counted, truncated = plain.instances, truncated.union(plain.truncated)
            unchecked.update(plain.unchecked)
        return ImagePredictions(
            photo.size, tags, routed, segments, instances, counted, truncated, unchecked
        )

    def add(self, sample: Sample, answers: ImagePredictions) -> None:
        errors = [self._add_tag(sample, tag, answers) for tag in answers.tags]
        score = 1 - max(errors, default=0)
        names = {own: name for own, name in self.names.items() if name not in sample.unknown}
        if self.masked and sample.read_masks is not None:
            masks = {names[one.label]: one.mask for one in answers.segments if one.label in names}
            truth = sample.read_masks()
            score = self.pixels.add(truth, masks, answers.size[::-1])
            if sample.read_instances or not sample.present:
                own = {label: name for label, name in names.items() if name in self.masked}
                self._add_objects(
                    sample, (sample.read_instances or tuple)(), answers, own, truth.void
                )
        own = {label: name for label, name in names.items() if name in self._boxed}
        boxes = [box for box in sample.boxes if box.label in own.values()]
        # A photo that is only tagged with a class does not say how many it holds.
        own = {k: n for k, n in own.items() if n not in sample.present - {b.label for b in boxes}}
        if own:
            true = [LabelledObject(box.label, box_mask(box, answers.size)) for box in boxes]
            self._add_objects(sample, true, _as_boxes(answers), own, None)
        self._truncated.update(names[own] for own in sorted(answers.truncated & names.keys()))
        self.image_scores.append((score, sample))

    def summary(self) -> Evaluation:
        background, *ious = self.pixels.ious()
        iou_of = dict(zip(self.masked, ious, strict=True))
        boundaries = dict(zip(self.masked, self.pixels.boundary_ious(), strict=True))
        aps = {} if self._objects is None else self._objects.by_class()
        box_aps = {name: aps.pop(name)[1] for name in self._boxed if name in aps}
        matched = {name: self._listed.precision_recall(name) for name in self.outcomes}
        classes = {
            name: ClassScore(
                iou=percent(iou_of.get(name)),
                boundary_iou=percent(boundaries.get(name)),
                mask_ap=percent(aps[name][0]) if name in aps else None,
                mask_ap50=percent(aps[name][1]) if name in aps else None,
                box_ap50=percent(box_aps.get(name)),
                count_error=percent(self.counts.error(name)),
                object_precision=percent(matched[name][0]),
                object_recall=percent(matched[name][1]),
                unchecked=sum(o.unchecked for o in seen),
                ap=percent(
                    average_precision([o.truth for o in seen], [o.confidence for o in seen])
                ),
                recall=percent(mean_of([o.present for o in seen if o.truth])),
                false_alarms=percent(mean_of([o.present for o in seen if not o.truth])),
                images=sum(o.truth for o in seen),
                suggested_min_confidence=best_threshold(
                    [o.truth for o in seen], [o.confidence if o.routed else 0 for o in seen]
                ),
            )
            for name, seen in self.outcomes.items()
        }
        return Evaluation(
            release=self.cascade.release,
            images=len(self.image_scores),
            miou_without_background=percent(mean_of(ious)),
            miou=percent(mean_of([background, *ious])),
            map=mean_of([score.ap for score in classes.values()]),
            background_iou=percent(background),
            classes=classes,
            boundary_iou=mean_of([score.boundary_iou for score in classes.values()]),
            mask_ap=mean_of([score.mask_ap for score in classes.values()]),
            mask_ap50=mean_of([score.mask_ap50 for score in classes.values()]),
            box_ap50=mean_of([score.box_ap50 for score in classes.values()]),
            count_error=mean_of([score.count_error for score in classes.values()]),
            object_precision=mean_of([score.object_precision for score in classes.values()]),
            object_recall=mean_of([score.object_recall for score in classes.values()]),
            skipped=self._skipped,
            truncated=self._truncated,
        )

    def _add_objects(
        self,
        sample: Sample,
        true: Sequence[LabelledObject],
        answers: ImagePredictions,
        names: Mapping[str, str],
        void: Bools | None,
    ) -> None:
        if self._objects is None:
            return
        found, counted = (
            [(names[one.label], one) for one in listed if one.label in names]
            for listed in (answers.instances, answers.counted)
        )
        self._objects.add(true, found, void)
        self._listed.add(true, counted, void)
        self.counts.add(sample.image.name, true, counted, void)

    def _add_tag(self, sample: Sample, tag: Tag, answers: ImagePredictions) -> float:
        """Record a tag's outcome, and return the absolute error of its confidence."""
        name = self.names[tag.label]
        if name in sample.unknown:
            return 0
        routed, unchecked = tag.label in answers.routed, tag.label in answers.unchecked
        self.outcomes[name].append(
            TagResult(name in sample.present, tag.confidence, tag.present, routed, unchecked)
        )
        return abs((name in sample.present) - tag.confidence)


def _as_boxes(answers: ImagePredictions) -> ImagePredictions:
    """The predictions, with each object's box in place of its mask."""

    def filled(one: Instance) -> Instance:
        return one.model_copy(update={"rle": box_mask(Box(one.label, *one.bbox), answers.size)})

    instances, counted = ([*map(filled, each)] for each in (answers.instances, answers.counted))
    return replace(answers, instances=instances, counted=counted)


def score_releases(
    loaded: Sequence[Loaded],
    dataset: Dataset,
    classes: Sequence[str],
    options: SegmentOptions,
    tagger: str = "default",
    instances: bool = False,
) -> list[Scorecard]:
    """One scorecard a release. Empty `classes` means all that it shares with the dataset."""
    if instances and not any(sample.read_instances or sample.boxes for sample in dataset.samples):
        raise ParameterError("--instances needs instance masks or boxes, and the dataset has none")
    chosen = dataset.select(classes) if classes else dataset.classes
    # A class keeps its id, so a name that it had in either release finds it in both.
    ids = {name: class_id for release, _ in loaded for name, class_id in release.ids.items()}
    cards = [
        Scorecard(cascade, dataset, chosen, options, tagger, ids, instances)
        for _, cascade in loaded
    ]
    shared = {name for card in cards for name in card.outcomes}
    if not shared or (classes and len(shared) < len(chosen)):
        missing = ", ".join(repr(name) for name in chosen if name not in shared)
        message = f"release {cards[0].cascade.release} lacks the dataset's classes: {missing}"
        message += "; --as NAME=CLASS matches one with a class of another name"
        raise ParameterError(message, code="unknown_class")
    for engine in dict.fromkeys(card.cascade.engine for card in cards):
        fill([card for card in cards if card.cascade.engine is engine], dataset.samples)
    return cards


def fill(cards: Sequence[Scorecard], samples: Sequence[Sample]) -> None:
    """Score the samples. The cards must share an engine and a detail, and so share each pass."""
    engine, patches = cards[0].cascade.engine, cards[0].options.patches

    def ask(sample: Sample) -> list[ImagePredictions]:
        inference = Inference(*encode_as_served(engine, sample.image, patches))
        with derived_from(sample.image):
            return [card.ask(inference) for card in cards]

    answered = track_map(ask, samples, "Evaluating", engine.runtime.concurrency)
    for sample, answers in zip(samples, answered, strict=True):
        for card, one in zip(cards, answers, strict=True):
            card.add(sample, one)


def caveats(dataset: Dataset, result: Evaluation) -> list[str]:
    """What the figures leave out, and why they may look better than the classes are."""
    found = []
    if result.skipped:
        found.append(
            f"the release has no {listing(result.skipped, 30)} (skipped); "
            "--as NAME=CLASS matches one with a class of another name"
        )
    if dataset.split is None or role_of(dataset.split) in {"train", "trainval"}:
        found.append(
            "this is no validation split; a class that learned from it will score too high"
        )
    if result.truncated:
        met = [f"{name} in {count}" for name, count in result.truncated.items()]
        found.append(
            f"answers met a limit in some images ({', '.join(met)}), and were scored as truncated"
        )
    for name, score in result.classes.items():
        if score.unchecked:
            found.append(
                f"{name} did not look at {score.unchecked} of the {result.images} images, which "
                "are not its kind of photo. They count as nothing found: a miss if they have "
                "the class, and no false alarm if they do not"
            )
    if always := [name for name, score in result.classes.items() if score.false_alarms is None]:
        found.append(f"no image lacks {', '.join(always)}, so an AP of 100 says nothing")
    return found
