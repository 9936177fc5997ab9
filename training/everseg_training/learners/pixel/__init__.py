"""The pixel head's learner.

One network is trained. The first stretch holds out some photos, which decide whether tokens help,
calibrate the confidence and give the figures. The rest of the training uses all the photos.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from everseg_cascade.calibration import Calibration
from everseg_cascade.classes.card import Card
from everseg_cascade.engine import Engine
from everseg_cascade.heads.pixel import MAX_EXAMPLES, PixelHead, cell_masses, evidence
from everseg_cascade.networks.hardware import Device
from everseg_cascade.tensors import Tensors
from everseg_training.learners.kind_routing import THRESHOLD, FittedRouter, WholeImageFeatures
from everseg_training.learners.pixel.crops import BATCH
from everseg_training.learners.pixel.split import Split
from everseg_training.learners.pixel.training import PixelTrainer
from everseg_training.learners.pixel.views import View, Viewer
from everseg_training.learners.shapes import Shapes
from everseg_training.learners.torch_training import torch_threads
from everseg_training.progress import count_steps
from everseg_training.training_set import FitResult, Fold, TrainingSet

_HELD_OUT_UNTIL = 0.6
"""The share of the steps during which photos are held out."""
_CROPS_WITH_TOKENS = 5
"""The crops in a batch that get tokens, until it is decided whether tokens help."""
_MIN_TOKEN_GAIN = 0.015
"""The IoU that tokens must add, since they cost a pass of the backbone for every tile."""
_USUAL_PRESENCE = Calibration(centre=3.5, slope=1.5)
_PRESENCE_SPREAD = 1.5
"""The prior's standard deviation for a class's own presence centre."""


class _Trial(NamedTuple):
    """The network's results on the held-out pixels, at the working resolution."""

    iou: float
    evidence: Mapping[Path, float]
    with_class: frozenset[Path]


def steps_for(tiles: int) -> int:
    return min(round(300 + 60 * math.sqrt(tiles)), 1100)


class PixelFit:
    """`held_out` trains as far as the figures need, and `finished` does the rest."""

    def __init__(
        self, training_set: TrainingSet, engine: Engine, shapes: Shapes, wholes: WholeImageFeatures
    ) -> None:
        self._set, self._engine, self._shapes = training_set, engine, shapes
        self._split = split = Split(training_set)
        self._tokens = training_set.head != "pixel-only" and engine.network.fixed_size is None
        viewer = Viewer(training_set, split, engine, shapes.zoom, shapes.have_flows, self._tokens)
        self._views = viewer.views()
        self._steps = steps_for(len(self._views))
        whole = [path for path in split.held_out if not split.is_partly_seen(path)]
        self._fold_routing, self._routing = wholes.routings(whole)
        self._sketch = wholes.sketch().tensors()
        self._presence = _USUAL_PRESENCE

    def held_out(self) -> FitResult:
        """Train without the held-out photos, and return that fold as the result."""
        split, is_undecided = self._split, self._tokens and self._set.head == "auto"
        with torch_threads(1):
            device = Device(self._engine.runtime.device)
            self._trainer = PixelTrainer(self._views, self._steps, self._set.seed, device)
        parts = (view.only(~view.unseen) for view in self._views if not view.unseen.all())
        seen = [view for view in parts if view.cells()[1].any()]
        with_tokens = _CROPS_WITH_TOKENS if is_undecided else BATCH * self._tokens
        self._train(seen or self._views, [_HELD_OUT_UNTIL / 2, _HELD_OUT_UNTIL], with_tokens)
        trial, remarks = self._trial(self._tokens), []
        if is_undecided:
            bare = self._trial(False)
            self._tokens = trial.iou > bare.iou + _MIN_TOKEN_GAIN
            remarks.append(_tokens_remark(self._tokens, trial.iou, bare.iou))
            trial = trial if self._tokens else bare
        self._presence = _calibrated(trial, split)
        fold = Fold(self._tensors(self._fold_routing))
        in_part = {
            p: replace(fold, unseen=split.unseen(p)) for p in split.positives if split.in_strips
        }

        def without(photo: Path) -> Fold | None:
            is_seen = photo in split.sizes and photo not in split.held_out
            return None if is_seen else in_part.get(photo, fold)

        return FitResult(self._card(), fold.tensors, split.held_out, without, remarks)

    def finished(self, held_out: FitResult) -> FitResult:
        stops = [(_HELD_OUT_UNTIL + 1) / 2, 1]
        self._train(self._views, stops, BATCH * self._tokens)
        remarks = [*held_out.remarks, _figures_remark(self._split)]
        return replace(held_out, tensors=self._tensors(self._routing), remarks=remarks)

    def _train(self, views: Sequence[View], stops: Sequence[float], with_tokens: int) -> None:
        """Train up to each stop in turn, mining hard negatives again after each."""
        title, trainer = f"{self._set.name}: pixel head", self._trainer
        with torch_threads(1):
            steps = chain.from_iterable(trainer.train(views, stop, with_tokens) for stop in stops)
            count_steps(steps, title, trainer.done, self._steps, self._set.progress)

    def _trial(self, with_tokens: bool) -> _Trial:
        both = either = 0
        found: dict[Path, float] = defaultdict(float)
        with_class = set()
        with torch_threads(1):
            for view in (view.only(view.unseen) for view in self._views if view.unseen.any()):
                truth, known = np.moveaxis(view.labels > 127, 2, 0)
                logits = self._trainer.logits(view, with_tokens) * known
                both += int(np.count_nonzero((logits > 0) & truth))
                either += int(np.count_nonzero((logits > 0) | truth))
                found[view.photo] = max(found[view.photo], evidence(cell_masses(logits)))
                with_class |= {view.photo} if truth.any() else set()
        return _Trial(both / max(either, 1), found, frozenset(with_class))

    def _tensors(self, routing: FittedRouter) -> Tensors:
        shapes, weights = self._shapes, self._trainer.average.weights()
        spectra = {view.photo: view.spectrum for view in self._views}
        examples = list(spectra)[:MAX_EXAMPLES]
        head = PixelHead(
            {name: w for name, w in weights.items() if self._tokens or "tokens" not in name},
            shapes.zoom,
            tuple(self._split.sizes[path] for path in examples),
            np.stack([spectra[path] for path in examples]),
            max(shapes.area * shapes.zoom**2, 1),
            shapes.have_flows,
            self._presence,
        )
        return {**routing.router.tensors(), **head.tensors(), **self._sketch}

    def _card(self) -> Card:
        return Card(
            name=self._set.name,
            router_kind="kind",
            head_kind="pixel",
            backbone=self._engine.identity,
            backbone_name=self._engine.network.name,
            calibration=self._routing.calibration,
            threshold=THRESHOLD,
            images=len(self._split.positives) + len(self._set.unmasked),
            negatives=len(self._split.negatives),
            pixels=self._split.pixels,
            settings={
                "zoom": round(self._shapes.zoom, 3),
                "tokens": self._tokens,
                "objects": "centres" if self._shapes.have_flows else "parts",
                "views": len(self._views),
                "steps": self._steps,
            },
        )


def _calibrated(trial: _Trial, split: Split) -> Calibration:
    """Calibrate presence by its most likely centre. Positives with no evidence are ignored."""
    centres = np.linspace(1, 10, 181)[:, None]
    loss = ((centres[:, 0] - _USUAL_PRESENCE.centre) / _PRESENCE_SPREAD) ** 2 / 2
    yes = [one for path, one in trial.evidence.items() if path in trial.with_class and one > 0]
    no = [one for path, one in trial.evidence.items() if path in split.negatives]
    for sign, values in ((1, yes), (-1, no)):
        odds = sign * _USUAL_PRESENCE.slope * (np.array(values) - centres)
        loss += np.logaddexp(0, -odds).sum(1)
    return Calibration(centre=float(centres[loss.argmin(), 0]), slope=_USUAL_PRESENCE.slope)


def _figures_remark(split: Split) -> str:
    unseen = "a strip of each photo" if split.in_strips else "the held-out photos"
    return (
        f"Its figures are from {_HELD_OUT_UNTIL:.0%} of its training, before it saw {unseen}. "
        "Run `everseg evaluate` on new photos to score the finished class."
    )


def _tokens_remark(are_kept: bool, with_them: float, without: float) -> str:
    figures = f"held-out IoU {100 * with_them:.0f} with them, {100 * without:.0f} without"
    if are_kept:
        return f"It reads the backbone's tokens, which help ({figures})."
    return f"It needs no tokens ({figures}), so its tiles skip the backbone."
