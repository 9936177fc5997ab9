"""The adapter's learner. It adds to a class that has a patch head, and keeps its router and sketch.

One adapter is trained. The first stretch holds out some photos, which measure it and decide whether
it is kept. The rest of the training uses all the photos.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from everseg_cascade.engine import Engine
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.hardware import available_cpus
from everseg_cascade.networks.torch_runtime.adapter import takes_adapters
from everseg_cascade.networks.torch_runtime.network import Network
from everseg_cascade.networks.torch_runtime.runtime import load_network
from everseg_cascade.tensors import Tensors
from everseg_core.errors import ParameterError
from everseg_core.options import DEFAULT_PATCHES
from everseg_training.folds import held_out_part
from everseg_training.learners import default
from everseg_training.learners.adapter.crops import View
from everseg_training.learners.adapter.training import Trainer
from everseg_training.learners.torch_training import torch_threads
from everseg_training.progress import count_steps, track_map
from everseg_training.training_set import FitResult, Fold, TrainingSet

_HELD_OUT_UNTIL = 0.7
"""The share of the steps during which photos are held out."""
_MAX_HELD_OUT = 32
_MAX_PHOTOS = 600
"""The most photos with the class, at standard detail. Half as many without it are used."""
_MAX_THREADS = 16


def steps_for(photos: int) -> int:
    return round(600 * min(max(math.pow(photos / 30, 2 / 3), 0.8), 4))


def open_network(engine: Engine) -> Network:
    network = load_network(engine.files)
    if engine.network.fixed_size is not None or not takes_adapters(network):
        message = f"{engine.network.name} cannot take an adapter, which needs a plain ViT"
        raise ParameterError(message, code="no_adapters")
    return network


def learn(training_set: TrainingSet, engine: Engine) -> FitResult:
    fit = AdapterFit(training_set, engine, default.learn(training_set, engine))
    return fit.finished(fit.held_out())


class AdapterFit:
    """`held_out` trains as far as the figures need, and `finished` does the rest."""

    def __init__(self, training_set: TrainingSet, engine: Engine, patch: FitResult) -> None:
        self._set, self._engine, self._patch = training_set, engine, patch
        network, self._views = open_network(engine), _views(training_set, engine)
        with_class = [view.photo for view in self._views if len(view.places)]
        others = [view.photo for view in self._views if not len(view.places)]
        self._unseen = [
            path
            for photos in (with_class, others)
            for path in held_out_part(photos, enough=len(photos) // 3)[:_MAX_HELD_OUT]
        ]
        self._seen = [view for view in self._views if view.photo not in self._unseen]
        self._steps = steps_for(len(with_class))
        self._trainer = Trainer(network, self._seen, engine, self._steps, training_set.seed)

    def held_out(self) -> FitResult:
        """Train without the held-out photos, and return that fold as the result."""
        self._train(self._seen, _HELD_OUT_UNTIL)
        patch, own, seen = self._patch, self._adapter_tensors(), {v.photo for v in self._seen}

        @cache
        def with_adapter(fold: Fold) -> Fold:
            return Fold({**own, **fold.tensors})

        def without(photo: Path) -> Fold | None:
            fold = None if photo in seen else patch.without(photo)
            return fold and with_adapter(fold)

        photos = [*self._unseen, *(p for p in self._set.unmasked if p in patch.held_out)]
        learned = FitResult(patch.card, {**own, **patch.tensors}, photos, without, base=patch)
        return learned.with_card(head_kind="adapter").with_settings(steps=self._steps)

    def finished(self, held_out: FitResult) -> FitResult:
        self._train(self._views, 1)
        remark = (
            f"Its figures are from {_HELD_OUT_UNTIL:.0%} of its training, before it saw the "
            "held-out photos. Run `everseg evaluate` on new photos to score the finished class."
        )
        return replace(
            held_out, tensors=self._adapter_tensors(), remarks=[remark] if self._unseen else []
        )

    def _train(self, views: Sequence[View], until: float) -> None:
        trainer, title = self._trainer, f"{self._set.name}: adapter"
        with torch_threads(min(self._engine.threads or available_cpus(), _MAX_THREADS)):
            steps = trainer.train(views, until)
            count_steps(steps, title, trainer.done, self._steps, self._set.progress)

    def _adapter_tensors(self) -> Tensors:
        ridge = RidgeHead.load(self._patch.tensors, self._engine.network)
        return {**self._patch.tensors, **self._trainer.head(ridge).tensors()}


def _views(training_set: TrainingSet, engine: Engine) -> list[View]:
    patches, masked = training_set.patches, training_set.masked
    most = _MAX_PHOTOS * DEFAULT_PATCHES // patches
    photos = training_set.take(masked, most) + training_set.take(training_set.negatives, most // 2)

    def view(path: Path) -> View:
        target = masked[path]() if path in masked else None
        is_corrected = path in training_set.corrections
        return View.of(path, target, engine.network.geometry, patches, is_corrected)

    return list(track_map(view, photos, f"{training_set.name}: photos"))
