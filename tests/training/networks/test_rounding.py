import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from everseg_training.networks.rounding import round_weights


def layer(seed, inputs):
    rng = np.random.default_rng(seed)
    tokens = rng.normal(size=(500, 8)) @ rng.normal(size=(8, inputs))
    tokens += rng.normal(size=tokens.shape)
    return tokens, rng.standard_t(5, (inputs, 40)).astype("f4"), np.cov(tokens.T).astype("f4")


@given(seed=st.integers(0, 999), inputs=st.integers(2, 150))
def test_no_pair_of_products_can_overflow_16_bits(seed, inputs):
    _, weights, covariance = layer(seed, inputs)
    weights[:, 0] = 0
    rounded, _ = round_weights(weights, covariance)
    pairs = np.stack([rounded[:-1:2], rounded[1::2]]).astype(int)
    assert 255 * pairs.clip(min=0).sum(0).max() < 2**15
    assert 255 * pairs.clip(max=0).sum(0).min() >= -(2**15)
    assert not rounded[:, 0].any()


def test_the_outputs_suffer_less_than_from_rounding_to_the_nearest():
    tokens, weights, covariance = layer(0, 150)
    rounded, scale = round_weights(weights, covariance)
    nearest = np.rint(weights / scale)
    ours, plain = (np.linalg.norm(tokens @ (w * scale - weights)) for w in (rounded, nearest))
    assert ours < 0.6 * plain
