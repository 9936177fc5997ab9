"""How long a class's head takes on this machine."""

from pathlib import Path

from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_core.media.photo import Photo, naming
from everseg_core.options import SegmentOptions
from everseg_training.evaluation.held_out import asked_detail, served
from everseg_training.features import uncached
from everseg_training.training_set import FitResult, Fold, TrainingSet


def added_ms(learned: FitResult, examples: TrainingSet, engine: Engine) -> float | None:
    """The milliseconds that the class adds when routed, on its example of median file size."""
    photos = sorted(examples.masked or examples.photos, key=lambda path: path.stat().st_size)
    if learned.card.head_kind is None:
        return None
    cascade = served(learned, examples, uncached(engine))(Fold(learned.tensors))
    options = SegmentOptions.checked(detail=asked_detail(examples), threshold=0, fusion="none")

    def seconds(path: Path) -> float:
        inference = Inference(Photo.from_path(path))
        cascade.route(inference, options, lambda _: False)
        shared = sum(inference.seconds.values())
        cascade.segment(inference, options)
        return sum(inference.seconds.values()) - shared

    with naming(path := photos[len(photos) // 2]):
        # The first run also loads the head and opens its graph.
        return round(1000 * min(seconds(path), seconds(path)), 1)
