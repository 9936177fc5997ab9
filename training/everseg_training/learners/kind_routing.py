"""Fitting a prototype router and a sketch, from the backbone's features of each whole example."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from everseg_cascade.calibration import Calibration
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.engine import Engine
from everseg_cascade.features import Features
from everseg_cascade.ops import unit
from everseg_cascade.routers.prototype import MAX_PROTOTYPES, PrototypeRouter
from everseg_core.arrays import Floats
from everseg_core.media.photo import Photo, Size
from everseg_core.options import DEFAULT_PATCHES
from everseg_training.cache import derived_from
from everseg_training.features import encode_as_served, encode_files, encode_image, uncached
from everseg_training.folds import FOLDS
from everseg_training.training_set import TrainingSet

THRESHOLD = 0.5

_MAX_PHOTOS = 48
_MOSAICS = (3, 7)
"""The mosaics that simulate wider views, by the number of examples along a side."""
_PATCHES = 3072
"""The number of patches that prototypes are fitted to."""
_ROUNDS = 6
_ORDINARY_QUANTILE = 0.995
"""The share of ordinary photos that must not be routed."""
_KIND_LEAD = 0.2
"""The lead over ordinary photos that marks one kind of photo. Micrographs and aerial photos lead by
0.3 or more; photos of boats or aeroplanes by about 0.1.
"""
_LEAD_QUANTILE = 0.1
_THRESHOLD_SHARE = 0.45
"""Where the threshold lies, from ordinary photos (0) to the class's `_LEAD_QUANTILE` (1)."""
_UNSEEN_SHARE = 0.6
"""The share of a lone example's lead that another photo of its kind is expected to have."""
_MIN_LEAD = 0.05
_SKETCH_PATCHES = 128


@dataclass(frozen=True, eq=False)
class FittedRouter:
    router: PrototypeRouter
    calibration: Calibration


class WholeImageFeatures:
    """Features of whole example photos, by default those with the class, for fitting a router."""

    def __init__(
        self, training_set: TrainingSet, engine: Engine, photos: Sequence[Path] = ()
    ) -> None:
        self._set, self._engine, masked = training_set, engine, training_set.masked
        if not (paths := [*photos[:_MAX_PHOTOS]]):
            paths = [p for p in training_set.take(masked, _MAX_PHOTOS) if masked[p]().mask.any()]
            paths += training_set.take(training_set.unmasked, _MAX_PHOTOS // 4)
        encoded = encode_files(engine, paths, DEFAULT_PATCHES, training_set.name)
        self._features = dict(zip(paths, encoded, strict=True))
        self._as_served = cache(lambda path: encode_as_served(engine, path, DEFAULT_PATCHES)[1])
        self._ordinary = engine.reference.whiten(engine.reference.bank)

    def are_of_one_kind(self) -> bool | None:
        """Whether most examples match each other far better than ordinary photos. None for just
        one.
        """
        leads = self._leads([*self._features], lambda r, path: r.likeness(self._features[path]))
        return bool(np.quantile(leads, 0.25) >= _KIND_LEAD) if leads else None

    def routings(self, held_out: Sequence[Path]) -> tuple[FittedRouter, FittedRouter]:
        """Two routers: one fitted without the `held_out` photos, and one on all."""
        seen = [path for path in self._features if path not in held_out] or [*self._features]
        wider = self._prototypes([self._mosaic(seen, n) for n in _MOSAICS], MAX_PROTOTYPES // 3)
        return self._routing(seen, wider), self._routing([*self._features], wider)

    def routing(self) -> FittedRouter:
        """A router for photos at the examples' own scale only, without wider views."""
        return self._routing([*self._features], None)

    def sketch(self) -> Sketch:
        """The patches that hold most of the class, and a sample of those that hold least."""
        masked, rng, inside, outside = (
            self._set.masked,
            np.random.default_rng(self._set.seed),
            [],
            [],
        )
        photos = {path: one for path, one in self._features.items() if path in masked}
        quota = -(-_SKETCH_PATCHES // len(photos))
        for path, features in photos.items():
            share, labelled = masked[path]().on_grid(features.grid)
            order = rng.permutation(np.flatnonzero(labelled >= labelled.max() / 2))
            order = order[np.argsort(share[order], kind="stable")]
            most = order[share[order] >= share[order].max() / 2]
            inside.append(features.tokens[most[-quota:]])
            outside.append(features.tokens[order[:quota]])
        return Sketch(np.concatenate(inside), np.concatenate(outside))

    def _routing(self, photos: Sequence[Path], wider: Floats | None) -> FittedRouter:
        own = self._prototypes([self._features[path] for path in photos])
        router = PrototypeRouter(own, own[:1] if wider is None else wider)
        if leads := self._leads(photos, self._output):
            lead = float(np.quantile(leads, _LEAD_QUANTILE))
        else:
            lead = _UNSEEN_SHARE * (self._output(router, photos[0]) - self._ordinary_output(router))
        lead = max(lead, _MIN_LEAD)
        centre = self._ordinary_output(router) + _THRESHOLD_SHARE * lead
        return FittedRouter(router, Calibration(centre=centre, slope=8 / lead))

    def _output(self, router: PrototypeRouter, photo: Path) -> float:
        """The router's output as a request would get it, from the graph that serves."""
        return float(PrototypeRouter.table([router])(self._as_served(photo))[0])

    def _leads(
        self, photos: Sequence[Path], output: Callable[[PrototypeRouter, Path], float]
    ) -> list[float]:
        """How far each photo scores above ordinary photos, with a router that held it out."""
        folds, leads = min(len(photos), FOLDS), []
        for fold in range(folds if folds > 1 else 0):
            seen = [self._features[path] for n, path in enumerate(photos) if n % folds != fold]
            rows = self._prototypes(seen)
            router = PrototypeRouter(rows, rows[:1])
            bar = self._ordinary_output(router)
            leads += [output(router, path) - bar for path in photos[fold::folds]]
        return leads

    def _ordinary_output(self, router: PrototypeRouter) -> float:
        return float(np.quantile(router.nearest(self._ordinary).mean(1), _ORDINARY_QUANTILE))

    def _prototypes(self, photos: Sequence[Features], count: int = MAX_PROTOTYPES) -> Floats:
        """(count, width): cluster the photos' whitened patches by spherical k-means."""
        rng, each = np.random.default_rng(self._set.seed), _PATCHES // len(photos)
        patches = np.concatenate([rng.permutation(one.whitened)[:each] for one in photos])
        centres = rng.choice(patches, count)
        for _ in range(_ROUNDS):
            members = np.eye(count, dtype=np.float32)[(patches @ centres.T).argmax(1)]
            centres = unit(members.T @ patches + np.float32(1e-3) * centres)
        return centres

    def _mosaic(self, paths: Sequence[Path], side: int) -> Features:
        size = self._engine.network.geometry.input_size(Size(1, 1))
        cell = Size(size.width // side, size.height // side)
        small = {}
        for path in paths[: side**2]:
            with derived_from(path):
                small[path] = Photo.from_path(path).decode(cell).resize(cell, reducing_gap=3)
        mosaic = Image.new("RGB", (side * cell.width, side * cell.height))
        for index, image in enumerate(islice(cycle(small.values()), side**2)):
            mosaic.paste(image, (index % side * cell.width, index // side * cell.height))
        return encode_image(uncached(self._engine), mosaic, DEFAULT_PATCHES)
