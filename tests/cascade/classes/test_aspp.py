from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from everseg_cascade.heads.aspp import AsppHead
from everseg_cascade.tensors import ClassFileError
from everseg_training.learners.cogcas.head import Aspp

WIDTH = 24
NETWORK = SimpleNamespace(width=WIDTH)
REFERENCE = SimpleNamespace(
    mean=np.linspace(-3, 3, WIDTH, dtype=np.float32), covariance=np.eye(WIDTH, dtype=np.float32)
)


@pytest.fixture(scope="module")
def module():
    """With every branch in use, which a new one's are not."""
    torch.manual_seed(0)
    module = Aspp(REFERENCE, channels=8).requires_grad_(False)
    for parameter in module.parameters():
        parameter.normal_(std=0.4)
    return module


@given(grid=st.tuples(st.integers(1, 40), st.integers(1, 40)))
@example(grid=(24, 32))
@example(grid=(2, 384))
def test_numpy_computes_what_torch_trained(module, grid):
    tokens = np.random.default_rng(0).normal(REFERENCE.mean, 3, (grid[0] * grid[1], WIDTH))
    features = SimpleNamespace(grid=grid, tokens=tokens.astype(np.float32))
    expected = module(torch.from_numpy(features.tokens), grid).numpy()
    logits = AsppHead.load(module.tensors(), NETWORK).logits(features)
    assert logits.dtype == np.float32
    # The file holds its weights in half precision.
    assert np.abs(logits - expected).max() < 0.005 * max(np.abs(expected).max(), 1)


def test_training_goes_on_from_where_the_patches_left_it():
    module, tokens = Aspp(REFERENCE), torch.randn(12, WIDTH)
    assert torch.allclose(module(tokens, (3, 4)), module.without_context(tokens), atol=1e-6)


def test_every_tensor_is_checked(module):
    tensors = module.tensors()
    for name, tensor in tensors.items():
        without = {key: value for key, value in tensors.items() if key != name}
        for damaged in ({}, {name: tensor[..., 1:]}, {name: tensor * np.nan}):
            with pytest.raises(ClassFileError, match=name):
                AsppHead.load(without | damaged, NETWORK)


def test_its_size_is_that_of_its_weights(module):
    parameters = sum(parameter.numel() for parameter in module.parameters())
    assert AsppHead.load(module.tensors(), NETWORK).nbytes == 4 * parameters
