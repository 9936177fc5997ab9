"""Real parts for every test: the real backbone, real registries and a real server."""

import os
import shutil
from pathlib import Path

import platformdirs
import pytest
from filelock import FileLock
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.support import ROOT, need
from tests.support.processes import Server
from tests.support.shapes import write_voc

pytest_plugins = ["tests.support.heads", "tests.support.pixel"]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Apart from the user's own cache, and kept between runs, since exporting the backbone is slow.
os.environ.setdefault("EVERSEG_CACHE", platformdirs.user_cache_dir("everseg-tests"))
for _name in [n for n in os.environ if n.startswith("EVERSEG_") and "CACHE" not in n]:
    del os.environ[_name]

# Several processes share the cores, so threads that spin while they wait would slow the others.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
threadpool_limits(1, "blas")

_LONGEST = ["console/", "production/", "test_accuracy", "test_openapi", "training/", "export/"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Those that share a server or a browser stay in one process, and the longest start first."""
    items.sort(key=lambda item: [*(part in item.nodeid for part in _LONGEST), True].index(True))
    for item in items:
        folder = item.path.parent.name
        group = folder if folder in {"console", "production"} else f"{folder}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Gives a folder that `fill` has filled, once for all the processes of a run."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def once(name, fill):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                shutil.rmtree(base / name, ignore_errors=True)
                (base / name).mkdir()
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return once


@pytest.fixture(scope="session")
def shared_data():
    """Real labelled data, which is not ours to ship."""
    folder = ROOT.parent / "shared" / "data"
    need(folder.is_dir(), "the data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def starter_template(tmp_path_factory):
    """A registry with the starter classes. Read it, or change a copy."""
    from everseg_training.creation import create_registry

    folder = tmp_path_factory.mktemp("starter") / "registry"
    create_registry(folder, starter=True)
    return folder


@pytest.fixture(scope="session")
def empty_template(tmp_path_factory):
    from everseg_training.creation import create_registry

    folder = tmp_path_factory.mktemp("empty") / "registry"
    create_registry(folder)
    return folder


def copy_registry(template: Path, target: Path) -> Path:
    """Files are hard links: to damage one, unlink it first."""
    return shutil.copytree(template, target, copy_function=os.link)


@pytest.fixture
def starter_registry(starter_template, tmp_path):
    return copy_registry(starter_template, tmp_path / "starter-registry")


@pytest.fixture
def empty_registry(empty_template, tmp_path):
    return copy_registry(empty_template, tmp_path / "empty-registry")


@pytest.fixture(scope="session")
def engine(empty_template):
    """The default backbone, behind the feature cache."""
    from everseg_cascade.networks.hardware import Hardware
    from everseg_registry.registry import Registry
    from everseg_training.features import cached_engine

    registry = Registry.open(empty_template)
    return cached_engine(registry.backbone(registry.release()), Hardware())


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small made-up dataset in VOC's layout, with the classes "ball" and "crate"."""
    return write_voc(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="module")
def server(starter_template, tmp_path_factory):
    """`everseg serve` on the starter classes, shared by the tests of one module."""
    registry = copy_registry(starter_template, tmp_path_factory.mktemp("served") / "registry")
    with Server(registry) as running:
        yield running
