from types import SimpleNamespace

import numpy as np
import pytest

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.classes.predictions import HeadOutput
from everseg_cascade.masks.fusion import rule_of, unarbitrated
from everseg_core.options import Fusion

# Five patches, claimed by: nobody, "common", "rare", both, and "rare" only just.
COMMON = {"pixels": 9000, "score": 0.6, "logits": [-1, 2, -2, 3, -9]}
RARE = {"pixels": 100, "score": 0.55, "logits": [-1, -2, 2, 1, 0.1]}


def holders(fusion, **classes):
    claims = [
        HeadOutput(
            LoadedClass(
                "",
                0,
                "",
                "",
                SimpleNamespace(card=SimpleNamespace(pixels=c["pixels"], head_kind="ridge")),
                None,
            ),
            c["score"],
            np.array(c["logits"], np.float32),
        )
        for c in classes.values()
    ]
    verdicts = unarbitrated(claims, fusion, None)
    held = rule_of(fusion)(
        *(np.stack([getattr(v, f) for v in verdicts]) for f in ("logits", "rank"))
    )
    return ["+".join(sorted(np.array(list(classes))[patch])) for patch in held.T]


@pytest.mark.parametrize(
    ("fusion", "contested", "faint"),
    [
        (Fusion.NONE, "common+rare", "rare"),
        (Fusion.LOGITS, "common", "rare"),
        (Fusion.DISTRIBUTED, "rare", "rare"),
        (Fusion.STRICT, "", "rare"),
        (Fusion.POSTERIOR, "common", ""),
    ],
)
def test_who_takes_a_patch(fusion, contested, faint):
    expected = ["", "common", "rare", contested, faint]
    assert holders(fusion, common=COMMON, rare=RARE) == expected
    assert holders(fusion, rare=RARE, common=COMMON) == expected


def test_a_surer_router_turns_the_posterior():
    assert holders(Fusion.POSTERIOR, common=COMMON, rare=RARE | {"score": 0.99})[3:] == ["rare"] * 2


def test_random_draws_evenly_among_the_claimants_and_repeats():
    everywhere, nowhere = ({"pixels": 1, "score": 1, "logits": [z] * 1000} for z in (1, -1))
    drawn = holders(Fusion.RANDOM, a=everywhere, b=everywhere, c=nowhere)
    assert set(drawn) == {"a", "b"}
    assert 440 < drawn.count("a") < 560
    assert drawn == holders(Fusion.RANDOM, a=everywhere, b=everywhere, c=nowhere)
