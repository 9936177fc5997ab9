from contextlib import contextmanager, suppress
from itertools import count

import pytest

import everseg
from everseg_registry.registry import Registry
from everseg_registry.stores.folder import FolderStore
from everseg_training.pipeline import run
from tests.conftest import copy_registry
from tests.support.shapes import BALLS, batch

QUICK = {"add": True, "quick": True, "detail": "low"}


class Killed(BaseException):
    pass


@pytest.fixture(scope="session")
def taught_template(empty_template, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    registry = copy_registry(empty_template, folder / "registry")
    everseg.learn(
        [batch(folder / "a", BALLS[:3]), batch(folder / "b", BALLS[2:6])],
        registry=registry,
        **QUICK,
    )
    return registry


@pytest.fixture
def taught(taught_template, tmp_path):
    return copy_registry(taught_template, tmp_path / "taught")


@pytest.fixture
def meanwhile(monkeypatch):
    """Has something happen once, while the next run is training."""

    def arrange(happen):
        def fit_each(*arguments):
            monkeypatch.setattr(run, "fit_each", real)
            happen()
            return real(*arguments)

        monkeypatch.setattr(run, "fit_each", fit_each)

    real = run.fit_each
    return arrange


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """So that forgetting does not evict the features that other tests share."""
    monkeypatch.setenv("EVERSEG_CACHE", str(tmp_path / "cache"))


def kill():
    raise Killed


def live(registry):
    opened = Registry.open(registry)
    return opened.class_file(release := opened.release(), release.classes[0]).card


def photos(folder, images):
    folder.mkdir()
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    return folder


@contextmanager
def dying(writes):
    """Yields a list that holds True once the process would be dead. It then writes no more."""
    done, dead = count(), []

    def mortal(real):
        def call(*arguments):
            if writes is not None and next(done) >= writes:
                dead.append(True)
                raise Killed
            return real(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("create", "overwrite", "delete"):
            patch.setattr(FolderStore, name, mortal(getattr(FolderStore, name)))
        yield dead
