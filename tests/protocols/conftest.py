"""One server for all the protocols, with keys on, beside a stand-in for Label Studio's files."""

import pytest

from everseg_core.answers import Segmentation
from tests.conftest import copy_registry
from tests.protocols.hosts import Host
from tests.support import CAT
from tests.support.processes import Server

KEY = "test-key"
LABEL_STUDIO_TOKEN = "0123abcd"


@pytest.fixture(scope="package")
def label_studio():
    with Host() as host:
        yield host


@pytest.fixture(scope="package")
def server(starter_template, tmp_path_factory, label_studio):
    """Release 1 has the starter classes, and release 2, which is live, lacks the bus."""
    registry = copy_registry(starter_template, tmp_path_factory.mktemp("protocols") / "registry")
    options = ["--api-key", KEY, "--max-image-mb", 2]
    options += ["--label-studio-url", label_studio.url, "--label-studio-token", LABEL_STUDIO_TOKEN]
    with Server(registry, *options) as running:
        classes = running.admin.get("/v1/classes").json()["classes"]
        bus = next(entry["id"] for entry in classes if entry["name"] == "bus")
        running.admin.delete(f"/v1/admin/classes/{bus}").raise_for_status()
        yield running


@pytest.fixture(scope="package")
def cat(server):
    """The answer of /v1/segment, which every protocol must repeat."""
    answer = server.admin.post("/v1/segment", content=CAT.read_bytes())
    assert "cat" in [segment["label"] for segment in answer.json()["segments"]]
    return Segmentation.model_validate_json(answer.text)
