import numpy as np
import pytest
from pytest import approx

from everseg_cascade.classes.arbiter import Arbiter, fit_arbiter
from everseg_cascade.classes.classfile import ClassFile
from tests.support.classes import starter_path, unrelated

NAMES = ["bus", "cat", "dog", "sofa"]


@pytest.fixture(scope="module")
def read(engine):
    return lambda data: ClassFile.from_bytes(data, engine.network, engine.identity)


@pytest.fixture(scope="module")
def files(read):
    return [read(starter_path(name).read_bytes()) for name in NAMES]


@pytest.mark.parametrize("others", [0, 100])
def test_support_is_one_on_a_class_and_low_on_its_rivals(files, read, engine, others):
    crowd = [read(unrelated(f"z{seed}", seed)) for seed in range(others)]
    arbiter = fit_arbiter(dict(enumerate(files + crowd)), engine.reference)
    centres = np.stack([file.sketch().inside.mean(0) for file in files])
    support = (centres @ arbiter.weight.T + arbiter.bias)[:, : len(files)]
    assert support.diagonal() == approx(1, abs=1e-3)
    assert support[~np.eye(len(files), dtype=bool)].max() < 0.5


def test_it_is_the_same_in_any_order_and_survives_storage(files, engine):
    orders = (dict(enumerate(files)), dict(enumerate(files[::-1])))
    forward, backward = (fit_arbiter(order, engine.reference) for order in orders)
    assert (forward.ids, backward.ids) == ((0, 1, 2, 3), (3, 2, 1, 0))
    assert forward.to_bytes() == backward.to_bytes()
    assert np.array_equal(
        Arbiter.from_bytes(forward.to_bytes(), forward.ids).weight, forward.weight
    )
