"""The anomaly head: each patch's distance from the nearest patch of a defect-free part.

After PatchCore (Roth et al., 2022) and AnomalyDINO (Damm et al., 2025).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.calibration import Calibration
from everseg_cascade.features import Features
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, namespace, top_mean, unit
from everseg_cascade.tensors import ClassFileError, Tensors, dequantise, quantise, take_within

MAX_BANK = 4096
_TOP_PATCHES = 4
_MASK_LEVEL = 0.6
"""The mask holds the patches whose distance is at least this share of the top patches' mean."""
_MASK_SLOPE = 12.0
_MIN_DISTANCE = 1e-3


@dataclass(frozen=True, eq=False)
class AnomalyHead:
    bank: Array
    """(count, width): whitened unit vectors from good parts."""
    cuts: tuple[Calibration, ...]
    """Calibrations of `anomaly_score`: for the exact graph, then optionally for the merged one.

    Merging moves distances by far more than a defect does, so each graph has its own.
    """

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        bank, cuts = (
            dequantise(tensors, "head.bank", network.width),
            take_within(tensors, "head.cuts", -100, 100, None, 2),
        )
        if len(bank) > MAX_BANK:
            raise ClassFileError(f"the tensor head.bank may have at most {MAX_BANK} rows")
        if len(cuts) > 2 or cuts[:, 1].min() <= 0:
            raise ClassFileError(
                "the tensor head.cuts must have one or two rows, with slopes above 0"
            )
        if not np.isfinite(np.linalg.norm(bank, axis=1)).all():
            raise ClassFileError("the tensor head.bank overflows")
        return cls(unit(bank), tuple(Calibration(centre=c, slope=s) for c, s in cuts.tolist()))

    def tensors(self) -> Tensors:
        cuts = np.array([(cut.centre, cut.slope) for cut in self.cuts], np.float32)
        return {**quantise("head.bank", self.bank), "head.cuts": cuts}

    @property
    def nbytes(self) -> int:
        return int(self.bank.nbytes)

    def logits(self, features: Features) -> Array:
        """(patches,): the log cosine distance to the bank, for `confidence_and_mask`."""
        xp = namespace(features.patches)
        nearest = xp.max(features.whitened @ self.bank.mT, axis=-1)
        return xp.log(xp.clip(1.0 - nearest, _MIN_DISTANCE, None))


def anomaly_score(logits: Array) -> Array:
    """A photo's score from `AnomalyHead.logits`: the log of its top patches' mean distance."""
    xp = namespace(logits)
    return xp.log(top_mean(xp.exp(logits), _TOP_PATCHES))


def confidence_and_mask(logits: Array, cut: Calibration) -> tuple[Array, Array]:
    """The confidence, which is 0.5 at `cut.centre`, and the mask's logits, (patches,)."""
    xp, score = namespace(logits), anomaly_score(logits)
    above = (score - cut.centre) * cut.slope
    # A sigmoid with slower tails: the logistic function would round every clear defect to 1.
    confidence = 0.5 + 0.5 * above / xp.sqrt(above * above + 4.0)
    return confidence, _MASK_SLOPE * (xp.exp(logits - score) - _MASK_LEVEL)
