"""The guide's four steps, against a real Label Studio on loopback."""

import os
import shutil
import subprocess
import venv
from contextlib import suppress

import httpx
import pytest

import everseg
from everseg_datasets import open_dataset
from everseg_registry.local_cache import cache_folder
from tests.support import ASTRONAUT, CAT, eventually
from tests.support.processes import Server, free_port

TOKEN = "a" * 40
CONFIG = """<View><Image name="image" value="$image"/>
  <BrushLabels name="masks" toName="image"><Label value="Cat"/></BrushLabels>
  <PolygonLabels name="objects" toName="image"><Label value="Person"/></PolygonLabels></View>"""
# Nothing leaves the machine, and a backend may be on loopback.
SETTINGS = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "FEATURE_FLAGS_OFFLINE": "true",
    "ML_BLOCK_LOCAL_IP": "false",
    "SSRF_PROTECTION_ENABLED": "false",
    "LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN": "true",
}


@pytest.fixture
def studio(tmp_path):
    home, port = cache_folder() / "label-studio", free_port()
    if not (home / "bin/label-studio").exists():
        venv.create(home, with_pip=True)
        subprocess.run(
            [home / "bin/pip", "install", "-q", "--no-compile", "label-studio"], check=True
        )
    url = f"http://127.0.0.1:{port}"
    command = [
        home / "bin/label-studio",
        "start",
        "--no-browser",
        "--data-dir",
        tmp_path / "studio",
    ]
    command += ["--internal-host", "127.0.0.1", "--port", str(port), "--host", url]
    command += [
        "--username",
        "test@example.com",
        "--password",
        "test-password",
        "--user-token",
        TOKEN,
    ]
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | SETTINGS
    headers = {"Authorization": f"Token {TOKEN}"}
    with (
        subprocess.Popen(command, env=env) as process,
        httpx.Client(base_url=url, headers=headers, timeout=120) as api,
    ):

        def is_up():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return api.get("/health").is_success

        try:
            eventually(is_up, 600)
            yield api
        finally:
            process.kill()


@pytest.mark.on_demand
def test_connect_prelabel_export_and_learn(studio, starter_registry, tmp_path):
    def post(path, **request):
        answer = studio.post(path, **request)
        assert answer.is_success, answer.text
        return answer.json()

    with Server(
        starter_registry, "--label-studio-url", studio.base_url, "--label-studio-token", TOKEN
    ) as server:
        project = post("/api/projects/", json={"title": "cats", "label_config": CONFIG})["id"]
        (tmp_path / "export").mkdir()
        for name, photo in {"my cat (1).jpg": CAT, "astronaut.jpg": ASTRONAUT}.items():
            shutil.copy(photo, tmp_path / "export" / name)
            post(f"/api/projects/{project}/import", files={"file": (name, photo.read_bytes())})
        post("/api/ml/", json={"project": project, "url": f"{server.url}/label-studio/refined"})
        everything = {"selectedItems": {"all": True, "excluded": []}}
        for action in ("retrieve_tasks_predictions", "predictions_to_annotations"):
            post(
                f"/api/dm/actions?id={action}&project={project}",
                json=everything | {"model_version": "everseg-1"},
            )
    export = studio.get(f"/api/projects/{project}/export?exportType=JSON")
    (tmp_path / "export/project.json").write_bytes(export.content)

    [cat] = everseg.open(starter_registry).segment(CAT, refine=True, classes="cat").segments
    with open_dataset(tmp_path / "export") as dataset:
        assert (
            dataset.image_counts() == {"Cat": 1, "Person": 1} and dataset.pixels["Cat"] == cat.area
        )
    assert (
        everseg.learn(
            tmp_path / "export", registry=starter_registry, add=True, replace=True
        ).release
        == 2
    )
