"""Masks as COCO's compressed run lengths."""

import warnings
from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco

from everseg_core.arrays import Bools, Ints
from everseg_core.base_model import ImmutableModel
from everseg_core.masks.crops import Crop
from everseg_core.media.photo import Size

warnings.filterwarnings("ignore", "__array__ implementation", DeprecationWarning, "pycocotools")


class Rle(ImmutableModel):
    """A mask as `pycocotools.mask.decode` reads it."""

    size: tuple[int, int]
    """Height, width."""
    counts: str

    @classmethod
    def encode(cls, mask: Bools) -> "Rle":
        """Encode a (height, width) mask."""
        runs = coco.encode(np.asfortranarray(mask, np.bool_).view(np.uint8))
        return cls(size=runs["size"], counts=runs["counts"].decode())

    @classmethod
    def from_crop(cls, crop: Crop, size: Size) -> "Rle":
        """Encode a crop as a mask of the whole photo."""
        columns = np.ascontiguousarray(crop.padded().T)
        x, y = np.divmod(np.flatnonzero(columns[:, 1:] != columns[:, :-1]), columns.shape[1] - 1)
        return cls.from_edges([(x - 1 + crop.left) * size.height + y + crop.top], size)

    @classmethod
    def from_edges(cls, parts: Sequence[Ints], size: Size) -> "Rle":
        """Encode the column-major offsets at which runs start and end."""
        edges, total = np.concatenate([*parts, np.zeros(0, int)]), size.width * size.height
        if not (edges[1:] > edges[:-1]).all():
            # An offset that ends one run and starts the next is no edge.
            edges, repeats = np.unique(edges, return_counts=True)
            edges = edges[repeats % 2 == 1]
        shape = (size.height, size.width)
        runs = {"size": shape, "counts": _between(edges[edges < total], total)}
        return cls(size=shape, counts=coco.frPyObjects(runs, *shape)["counts"].decode())

    @classmethod
    def union(cls, masks: Sequence["Rle"]) -> "Rle":
        """The union of one or more masks of the same size."""
        spans = np.concatenate([mask._spans() for mask in masks])
        starts, ends = np.sort(spans, 0).T
        # A run starts where all that started before it have ended.
        apart = starts[1:] > ends[:-1]
        edges = [starts[:1], starts[1:][apart], ends[:-1][apart], ends[-1:]]
        return cls.from_edges(edges, Size(*masks[0].size[::-1]))

    def decode(self) -> Bools:
        """(height, width)"""
        return np.asarray(coco.decode(vars(self))).view(np.bool_)

    def crop(self) -> Crop:
        """Decode only the mask's bounding box."""
        left, top, width, height = self.bbox()
        if not width:
            return Crop(np.zeros((0, 0), np.bool_))
        # A run that goes on into the next column makes the box as tall as the photo, so each run
        # is as long within the box, and only the gaps shrink.
        spans = self._spans()
        x, y = np.divmod(spans[:, 0], self.size[0])
        turns = (spans + ((x - left) * height + y - top - spans[:, 0])[:, None]).ravel()
        runs = _between(turns, width * height)
        columns = (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(width, height)
        return Crop(np.ascontiguousarray(columns.T), left, top)

    def area(self) -> int:
        return int(coco.area(vars(self)))

    def bbox(self) -> tuple[int, int, int, int]:
        x, y, width, height = map(int, coco.toBbox(vars(self)))
        return x, y, width, height

    def _spans(self) -> Ints:
        """(runs, 2): the column-major offsets at which each run of the mask starts and ends."""
        # COCO's encoding: five bits a character, low bits first. From the fourth run on, each is
        # stored as its difference from the run two before.
        bits = np.frombuffer(self.counts.encode(), np.uint8).astype(np.int64) - 48
        last = np.flatnonzero(bits < 32)
        first = np.concatenate([[0], last[:-1] + 1])
        digits = bits & 31
        digits[last] -= (bits[last] & 16) << 1  # the sign
        place = np.arange(len(bits)) - np.repeat(first, last - first + 1)
        runs = np.add.reduceat(digits << 5 * place, first)
        runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
        return np.asarray(runs.cumsum()[: len(runs) // 2 * 2].reshape(-1, 2), np.int64)


def _between(edges: Ints, total: int) -> Ints:
    bounds = np.concatenate([[0], edges, [total]])
    return np.asarray(bounds[1:] - bounds[:-1], np.int64)
