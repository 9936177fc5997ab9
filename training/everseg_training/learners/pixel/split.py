"""Which photos a pixel head learns from, and which of them it holds out at first."""

from pathlib import Path

import numpy as np

from everseg_core.arrays import Bools
from everseg_core.media.photo import Photo
from everseg_training.folds import held_out_part
from everseg_training.training_set import TrainingSet

_MAX_POSITIVES = 120
_MAX_NEGATIVES = 80
_MAX_FOR_STRIPS = 3
"""With at most this many photos, a strip of each is held out instead of whole photos."""
_ENOUGH_HELD_OUT = 8
"""The held-out photos to aim for. Fewer give too wide a margin of error."""
_SEEN_SHARE = 0.7
"""The share of the class's pixels that lie outside the held-out strip."""


class Split:
    def __init__(self, training_set: TrainingSet) -> None:
        self._masked = masked = training_set.masked
        labelled = training_set.take(masked, _MAX_POSITIVES)
        areas = {path: int(np.count_nonzero(masked[path]().mask)) for path in labelled}
        self.pixels = sum(areas.values())
        self.positives = [path for path in labelled if areas[path]]
        self.negatives = [path for path in labelled if not areas[path]]
        self.negatives += training_set.take(training_set.negatives, _MAX_NEGATIVES)
        self.photos = [*self.positives, *self.negatives]
        self.sizes = {path: Photo.from_path(path).size for path in self.photos}
        self.in_strips = len(self.positives) <= _MAX_FOR_STRIPS
        positives = (
            self.positives if self.in_strips else held_out_part(self.positives, _ENOUGH_HELD_OUT)
        )
        self.held_out = [*positives, *held_out_part(self.negatives, _ENOUGH_HELD_OUT)]

    def is_partly_seen(self, path: Path) -> bool:
        return self.in_strips and path in self.positives

    def unseen(self, path: Path) -> Bools:
        """(height, width): the photo's held-out pixels."""
        shape = self.sizes[path][::-1]
        if not self.is_partly_seen(path):
            return np.broadcast_to(path in self.held_out, shape)
        mask = self._masked[path]().mask
        # The strip runs across the longer side of the labels' box.
        counts = [np.count_nonzero(mask, 1 - axis) for axis in (0, 1)]
        axis = int(np.argmax([np.ptp(np.flatnonzero(one)) for one in counts]))
        strip = counts[axis].cumsum() > _SEEN_SHARE * counts[axis].sum()
        return np.broadcast_to(np.expand_dims(strip, 1 - axis), shape)
