"""What changed between two releases, on the same images."""

from typing import Literal

from everseg_core.base_model import ImmutableModel
from everseg_training.evaluation.metrics import mean_of
from everseg_training.evaluation.scoring import ClassScore, Evaluation


class ClassChange(ImmutableModel):
    """A class's change, in percentage points. A score that is now missing counts as zero."""

    status: Literal["kept", "added", "removed"]
    iou: float | None
    ap: float | None


class Comparison(ImmutableModel):
    release: int
    """The number of the earlier release."""
    miou_without_background: float | None
    miou: float | None
    map: float | None
    classes: dict[str, ClassChange]

    def fallen(self, points: float) -> list[str]:
        return [name for name, c in self.classes.items() if min(c.iou or 0, c.ap or 0) < -points]


def compare(before: Evaluation, after: Evaluation) -> Comparison:
    """Compare on the earlier release's classes, so that dropping a weak class gains nothing."""
    changes = {
        name: _change(before.classes.get(name), after.classes.get(name))
        for name in after.classes | before.classes
    }
    background = _difference(before.background_iou, after.background_iou)
    return Comparison(
        release=before.release,
        miou_without_background=mean_of([change.iou for change in changes.values()]),
        miou=mean_of([background, *(change.iou for change in changes.values())]),
        map=mean_of([change.ap for change in changes.values()]),
        classes=changes,
    )


def _change(before: ClassScore | None, after: ClassScore | None) -> ClassChange:
    if before is None:
        return ClassChange(status="added", iou=None, ap=None)
    return ClassChange(
        status="removed" if after is None else "kept",
        iou=_difference(before.iou, None if after is None else after.iou),
        ap=_difference(before.ap, None if after is None else after.ap),
    )


def _difference(before: float | None, after: float | None) -> float | None:
    return None if before is None else (after or 0) - before
