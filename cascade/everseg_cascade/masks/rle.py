"""Masks as COCO's compressed run lengths."""

import warnings
from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco

from everseg_cascade.arrays import Bools, Ints
from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.images.photo import Size

warnings.filterwarnings("ignore", "__array__ implementation", DeprecationWarning, "pycocotools")


class Rle(ImmutableModel):
    """A mask as `pycocotools.mask.decode` reads it."""

    size: tuple[int, int]
    """Height, width."""
    counts: str

    @classmethod
    def encode(cls, mask: Bools) -> "Rle":
        """From (height, width)."""
        runs = coco.encode(np.asfortranarray(mask, np.uint8))
        return cls(size=runs["size"], counts=runs["counts"].decode())

    @classmethod
    def from_edges(cls, parts: Sequence[Ints], size: Size) -> "Rle":
        """From the column-major offsets at which runs start and end."""
        edges, repeats = np.unique(np.concatenate([*parts, np.zeros(0, int)]), return_counts=True)
        total = size.width * size.height
        # An offset that ends one run and starts the next is no edge.
        edges = edges[(repeats % 2 == 1) & (edges < total)]
        shape = (size.height, size.width)
        runs = {"size": shape, "counts": np.diff(edges, prepend=0, append=total)}
        return cls(size=shape, counts=coco.frPyObjects(runs, *shape)["counts"].decode())

    @classmethod
    def union(cls, masks: Sequence["Rle"]) -> "Rle":
        """Of at least one, all of one size."""
        runs = coco.merge([mask.model_dump() for mask in masks])
        return cls(size=runs["size"], counts=runs["counts"].decode())

    def decode(self) -> Bools:
        """(height, width)"""
        return np.asarray(coco.decode(self.model_dump())).view(np.bool_)

    def area(self) -> int:
        return int(coco.area(self.model_dump()))

    def bbox(self) -> tuple[int, int, int, int]:
        x, y, width, height = map(int, coco.toBbox(self.model_dump()))
        return x, y, width, height
