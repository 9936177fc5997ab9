"""Measuring reference statistics on a folder of unlabelled photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from everseg_cascade.networks.backbone import NetworkSpec, Runtime
from everseg_cascade.networks.reference import PATCHES_A_PHOTO, Reference
from everseg_core.arrays import Floats
from everseg_core.errors import ParameterError
from everseg_core.media.photo import Photo, naming
from everseg_training.progress import track_map

MIN_PHOTOS = 4
MAX_PHOTOS = 400
_BANK_PHOTOS = 48


def measure_reference(photos: Sequence[Path], network: NetworkSpec, runtime: Runtime) -> Reference:
    if len(photos) < MIN_PHOTOS:
        raise ParameterError(
            f"reference statistics need at least {MIN_PHOTOS} photos, and are best with a few "
            f"hundred; found {len(photos)}"
        )

    def tokens_of(path: Path) -> Floats:
        photo = Photo.from_path(path)
        with naming(path):
            [features] = runtime.run(network.geometry.decode(photo)[None])
        return features.patches.reshape(-1, network.width).astype(np.float32)

    rng = np.random.default_rng(0)
    chosen = [photos[index] for index in rng.permutation(len(photos))[:MAX_PHOTOS]]
    count, total, products = 0, np.zeros(network.width), np.zeros((network.width, network.width))
    bank: list[Floats] = []
    for tokens in track_map(tokens_of, chosen, "Reference photos"):
        count += len(tokens)
        total += tokens.sum(0)
        products += tokens.T @ tokens
        if len(bank) < _BANK_PHOTOS:
            bank.append(rng.choice(tokens, PATCHES_A_PHOTO))
    mean = total / count
    covariance = products / count - np.outer(mean, mean)
    return Reference(mean.astype(np.float32), covariance.astype(np.float32), np.stack(bank))
