"""COCO's mask AP, by pycocotools."""

import io
import math
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from everseg_cascade.arrays import Bools
from everseg_cascade.masks.rle import Rle
from everseg_cascade.results import Region
from everseg_datasets import Instance


class MaskAp:
    """Gathers objects image by image. Void pixels count for neither side."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._ids = {name: index for index, name in enumerate(classes)}
        self._images: list[dict[str, int]] = []
        self._true: list[dict[str, object]] = []
        self._found: list[dict[str, object]] = []

    def add(
        self, true: Iterable[Instance], found: Iterable[tuple[str, Region]], void: Bools | None
    ) -> None:
        image = len(self._images)
        self._images.append({"id": image})

        def annotate(
            into: list[dict[str, object]], label: str, mask: Rle, **fields: object
        ) -> None:
            if void is not None and not fields["iscrowd"]:
                mask = Rle.encode(mask.decode() & ~void)
            if label in self._ids and (area := mask.area()):
                link = {"id": len(into) + 1, "image_id": image, "category_id": self._ids[label]}
                into.append({**link, "segmentation": mask.model_dump(), "area": area, **fields})

        for one in true:
            annotate(self._true, one.label, one.mask, iscrowd=int(one.crowd))
        for label, region in found:
            annotate(self._found, label, region.rle, iscrowd=0, score=region.confidence)

    def by_class(self) -> dict[str, tuple[float, float]]:
        """AP over IoUs from 0.5 to 0.95, and at 0.5, for the classes that have an object."""
        if not self._true:
            return {}
        with redirect_stdout(io.StringIO()):
            scoring = COCOeval(self._indexed(self._true), self._indexed(self._found), "segm")
            scoring.params.areaRng, scoring.params.areaRngLbl = [[0, math.inf]], ["all"]
            scoring.evaluate()
            scoring.accumulate()
        precision = scoring.eval["precision"][..., 0, -1]  # (IoUs, recalls, classes)
        return {
            name: (float(precision[..., index].mean()), float(precision[0, :, index].mean()))
            for name, index in self._ids.items()
            if precision[0, 0, index] >= 0
        }

    def _indexed(self, annotations: list[dict[str, object]]) -> Any:
        index = COCO()
        index.dataset = {
            "images": [{"height": 0, "width": 0} | image for image in self._images],
            "categories": [{"id": number} for number in self._ids.values()],
            "annotations": annotations,
        }
        index.createIndex()
        return index
