"""Fast decoding and resizing for GPU serving, where the host is the bottleneck."""

import numpy as np
import torch
from torch.nn import functional

from everseg_cascade.networks.geometry import REDUCE_FROM, resized
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Photo, Size


def decode(photo: Photo, size: Size) -> Bytes:
    """Matches `Geometry.decode` to within one grey level, in under half the time."""
    if (pixels := photo.decode_plain_jpeg(at_least=size)) is None:
        image = photo.decode(at_least=size)
        if max(image.width / size.width, image.height / size.height) >= REDUCE_FROM:
            return resized(image, size)
        pixels = np.array(image)
    planes = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)  # Channels stay last in memory.
    planes = functional.interpolate(planes, size[::-1], mode="bilinear", antialias=True)
    return np.asarray(planes.numpy()[0].transpose(1, 2, 0))
