"""Only some processors round by the number of threads, so these look at the number itself."""

from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import everseg
from everseg_training.blas import one_blas_thread
from everseg_training.networks import export
from everseg_training.networks.prepare import prepare_backbone
from everseg_training.pipeline import run


class Reached(Exception):
    pass


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def stop(*_):
    raise Reached(threads())


@pytest.fixture(autouse=True)
def a_program_with_two_threads():
    with threadpool_limits(2, "blas"):
        yield


def test_a_program_learns_on_one_thread_and_gets_its_own_back(shapes, empty_registry, monkeypatch):
    monkeypatch.setattr(run, "fit_each", stop)
    with pytest.raises(Reached) as reached:
        everseg.learn(shapes, registry=empty_registry)
    assert (reached.value.args[0], threads()) == ({1}, {2})


def test_a_program_exports_on_one_thread_and_gets_its_own_back(tmp_path, monkeypatch):
    monkeypatch.setenv("EVERSEG_CACHE", str(tmp_path))
    monkeypatch.setattr(export, "export_network", stop)
    with pytest.raises(Reached) as reached:
        prepare_backbone()
    assert (reached.value.args[0], threads()) == ({1}, {2})


def test_of_two_that_overlap_the_first_to_end_leaves_the_limit_to_the_other():
    with ExitStack() as second:
        with one_blas_thread():
            second.enter_context(one_blas_thread())
        assert threads() == {1}
    assert threads() == {2}
