"""A figure's ± covers the truth about as often as it claims."""

import numpy as np
import pytest

from everseg_training.evaluation.scores import Key, Score, Scores


def quality(overlaps):
    rows = (Score(True, both > 0, 1, both, either) for both, either in overlaps)
    return Scores({Key(number, 0): row for number, row in enumerate(rows)}).quality()


@pytest.mark.parametrize("photos", [3, 5, 10, 40])
@pytest.mark.parametrize(("missed", "size_spread"), [(0.05, 0.5), (0.1, 1), (0.3, 1.5)])
def test_the_margin_covers_the_iou_of_all_photos(photos, missed, size_spread):
    rng = np.random.default_rng(0)
    unions = rng.lognormal(9, size_spread, 20_000)
    ious = rng.beta(5, 2, len(unions)) * (rng.random(len(unions)) > missed)
    population, truth = np.column_stack([ious * unions, unions]), ious @ unions / unions.sum()
    samples = [quality(rng.choice(population, photos)) for _ in range(300)]
    assert np.mean([abs(one.iou - truth) <= one.iou_margin for one in samples]) >= 0.9
    # Nor is it needlessly wide: a margin known exactly would be about twice the spread.
    assert np.mean([one.iou_margin for one in samples]) < 4 * np.std([one.iou for one in samples])


def test_photos_that_agree_by_chance_give_no_narrow_margin_and_one_gives_none():
    assert quality([(73, 100)] * 3).iou_margin > 0.2
    assert quality([(73, 100)] * 100).iou_margin < 0.02
    assert (quality([(73, 100)]).iou_margin, quality([(73, 100)]).masks) == (None, 1)
