"""`learn` from end to end: a dataset in; class files or one new release out, with a report."""

from dataclasses import dataclass
from pathlib import Path

from everseg_cascade.classfile import write_class
from everseg_cascade.hardware import Hardware
from everseg_cascade.names import check_name
from everseg_registry.blobs import digest_of
from everseg_registry.draft import Draft
from everseg_registry.learning import LearnedClass, Learning
from everseg_registry.registry import Addition, Registry
from everseg_training.backbones.prepare import prepare_backbone
from everseg_training.datasets import Dataset
from everseg_training.features import cached_engine
from everseg_training.learning import Progress, learn_classes, write_classes
from everseg_training.lessons import Recipe


@dataclass(frozen=True)
class Destination:
    """Where learned classes go."""

    registry: Registry
    """It need not exist where `out` or `dry_run` is set; then the default backbone is used."""
    layer: str | None = None
    replace: bool = False
    note: str = ""
    out: Path | None = None
    """Write class files here, and publish nothing."""
    dry_run: bool = False


def teach(
    dataset: Dataset,
    recipe: Recipe,
    destination: Destination,
    hardware: Hardware,
    progress: Progress | None = None,
) -> Learning:
    registry = destination.registry
    release = registry.release() if registry.exists() else None
    publishes = destination.out is None and not destination.dry_run
    layer = None if destination.layer is None else check_name(destination.layer)
    if release is not None and publishes and not destination.replace:
        for name in dataset.select(recipe.classes):
            Draft(release).check_new(name)
    backbone = prepare_backbone() if release is None else registry.backbone(release)
    learned = learn_classes(dataset, cached_engine(backbone, hardware), recipe, progress)
    files = [write_class(one.card, one.tensors) for one in learned]
    paths, number = [None] * len(files), None
    if publishes:
        additions = [Addition(data, layer) for data in files]
        number = registry.register(
            additions, replace=destination.replace, note=destination.note
        ).release.number
    elif destination.out is not None:
        paths = write_classes(learned, destination.out)
    classes = [
        LearnedClass(
            name=one.card.name,
            file=path,
            digest=digest_of(data),
            layer=layer or "default",
            images=one.card.images,
            negatives=one.card.negatives,
            tag_only=one.card.head_kind is None,
            quality=one.card.quality,
        )
        for one, data, path in zip(learned, files, paths, strict=True)
    ]
    return Learning(release=number, classes=classes, warnings=list(dataset.warnings))
