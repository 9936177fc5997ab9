import asyncio
import base64
import json
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from label_studio_sdk.converter.brush import decode_rle
from label_studio_sdk.label_interface import LabelInterface

from everseg_core.errors import Error
from everseg_core.media.photo import Size
from everseg_datasets import open_dataset
from everseg_datasets.run_lengths import brush_to_mask
from everseg_service.admission.uploads import Allowance, UploadMemory
from everseg_service.app import create_app
from everseg_service.protocols.label_studio import routes
from everseg_service.protocols.label_studio.brush import mask_to_brush
from everseg_service.protocols.label_studio.config import read_controls
from everseg_service.protocols.label_studio.fetching import Fetcher
from everseg_service.replica import Replica
from everseg_service.settings import Settings
from tests.protocols.conftest import KEY, LABEL_STUDIO_TOKEN
from tests.protocols.hosts import Host
from tests.support import CAT

CONFIG = """<View>
  <Image name="picture" value="$photo"/>
  <View><BrushLabels name="animals" toName="picture">
    <Label value="Cat"/><Label value="Dog"/>
  </BrushLabels></View>
</View>"""
UPLOAD = "/data/upload/1/0a1b2c3d-cat.jpg"


@pytest.fixture(autouse=True)
def files(label_studio):
    label_studio.requests.clear()
    label_studio.answers = {UPLOAD: (200, {}, CAT.read_bytes())}


def call(server, route, **body):
    return server.http.post(f"/label-studio/{route}", json=body, auth=("anyone", KEY))


def predict(server, *references, config=CONFIG):
    tasks = [{"id": n, "data": {"photo": one}, "project": 1} for n, one in enumerate(references)]
    params = {"login": None, "password": None, "context": None}
    answer = call(server, "predict", tasks=tasks, project="1.9", label_config=config, params=params)
    assert answer.status_code == 200, answer.text
    return answer.json()["results"]


def decoded(rle, shape):
    return decode_rle(rle).reshape(*shape, 4)[..., 3]


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_label_studio_decodes_any_mask(mask):
    assert np.array_equal(decoded(mask_to_brush(mask), mask.shape), mask * 255)


@pytest.mark.parametrize("run", [0, 16383, 16384, 16385, 40000, 60000])
def test_runs_longer_than_the_format_holds(run):
    mask = np.asfortranarray((np.arange(60000) < run).reshape(200, 300))
    rle = mask_to_brush(mask)
    assert np.array_equal(decoded(rle, mask.shape), mask * 255)
    assert np.array_equal(brush_to_mask(bytes(rle), Size(300, 200)), mask)


def test_connecting(server):
    assert server.http.get("/label-studio/health").status_code == 401
    assert server.http.get("/label-studio/health", auth=("anyone", KEY)).json()["status"] == "UP"
    answer = call(server, "setup", schema=CONFIG, access_token="their-secret", extra_params=None)
    assert answer.json()["model_version"] == "everseg-2"
    assert "their-secret" not in server.log


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("<View>", "not valid XML"),
        ('<View><Image name="a" value="$a"/></View>', "needs a <BrushLabels>"),
        (f"<!DOCTYPE View>{CONFIG}", "DOCTYPE"),
        (f"<View>{CONFIG * 33}</View>", "32 <BrushLabels>"),
        (f"<View>{'<a/>' * 50_000}</View>", "50,000 tags"),
        (CONFIG.replace("animals", "a " * 501), "1,000 characters"),
    ],
    ids=range(6),
)
def test_a_config_that_cannot_work_is_refused(server, config, cause):
    answer = call(server, "setup", schema=config)
    assert answer.status_code == 422 and cause in answer.json()["error"]


def test_labels_take_aliases_and_other_classes():
    config = CONFIG.replace('value="Dog"', 'value="Ride" alias="r" predicted_values="bus, Car"')
    [brush] = read_controls(config)["photo"]
    assert [brush.labels[name] for name in ("cat", "ride", "bus", "car")] == ["Cat", "r", "r", "r"]


def test_a_prediction_is_valid_and_can_be_exported_and_read_again(
    server, label_studio, cat, tmp_path
):
    [prediction] = predict(server, UPLOAD)
    assert label_studio.requests[0].headers["Authorization"] == f"Token {LABEL_STUDIO_TOKEN}"
    assert LabelInterface(CONFIG).validate_prediction(prediction, return_errors=True) == []
    mask = next(segment.mask for segment in cat.segments if segment.label == "cat")
    region = next(r for r in prediction["result"] if r["value"]["brushlabels"] == ["Cat"])
    assert np.array_equal(decoded(region["value"]["rle"], mask.shape), mask * 255)

    export = [{"data": {"photo": UPLOAD}, "annotations": [{"result": prediction["result"]}]}]
    (tmp_path / "export.json").write_text(json.dumps(export))
    (tmp_path / "cat.jpg").write_bytes(CAT.read_bytes())
    with open_dataset(tmp_path) as dataset:
        assert np.array_equal(dataset.samples[0].read_masks().by_class["Cat"], mask)


def test_each_task_gets_its_own_result_in_order(server, label_studio):
    label_studio.answers |= {"/login": (200, {}, b"<html>"), "/big": (200, {}, bytes(2**21 + 1))}
    label_studio.answers["/loop"] = (302, {"Location": "/loop"}, b"")
    inline = "data:image/jpeg;base64," + base64.b64encode(CAT.read_bytes()).decode()
    only_buses = CONFIG.replace("Cat", "Bus").replace("Dog", "Boat")
    results = predict(server, "/gone", None, inline, "/login", "/big", "/loop", config=only_buses)
    assert results[2] == {"model_version": "everseg-2", "score": 0, "result": []}
    assert [result.get("code") for result in results] == [
        "fetch_failed",
        "bad_parameter",
        None,
        "unsupported_image",
        "too_large",
        "fetch_failed",
    ]


def test_earlier_masks_in_a_task_count_against_no_limit(server):
    earlier = [{"result": [{"value": {"format": "rle", "rle": [255] * 400_000}}]}]
    task = {"id": 1, "data": {"photo": UPLOAD}, "predictions": earlier}
    [prediction] = call(server, "predict", tasks=[task], label_config=CONFIG).json()["results"]
    assert prediction["result"][0]["value"]["brushlabels"] == ["Cat"]


@pytest.mark.parametrize("count", [routes.MAX_BATCH + 1, routes.MAX_TASKS + 1])
def test_label_studio_is_made_to_send_a_long_list_one_at_a_time(server, label_studio, count):
    body = {"tasks": [{"data": {"photo": UPLOAD}}] * count, "label_config": CONFIG}
    headers = {"User-Agent": "heartex/1.23.2"}
    answer = server.admin.post("/label-studio/predict", json=body, headers=headers)
    assert len(answer.json()["results"]) == 1 and label_studio.requests == []


def test_a_call_that_runs_out_of_time_keeps_what_it_has_done(server, label_studio, monkeypatch):
    settings = Settings(
        registry=str(server.registry), admin_token="", label_studio_url=label_studio.url
    )
    clock = SimpleNamespace(monotonic=lambda: 40 * len(label_studio.requests))
    monkeypatch.setattr(routes, "time", clock)
    body = {"tasks": [{"data": {"photo": UPLOAD}}] * 4, "label_config": CONFIG}
    answer = TestClient(create_app(Replica(settings))).post("/label-studio/predict", json=body)
    codes = [result.get("code") for result in answer.json()["results"]]
    assert codes == [None, None, "deadline", "deadline"]


def test_an_upload_in_cloud_storage_is_fetched_through_label_studio(label_studio):
    label_studio.answers["/storage-data/uploaded/"] = (200, {}, b"photo")
    assert fetch("upload/1/a&b.jpg", label_studio_url=label_studio.url) == b"photo"
    assert label_studio.requests[0].path.endswith("/?filepath=upload/1/a%26b.jpg")
    label_studio.answers["/storage-data/uploaded/"] = (200, {"X-Accel-Redirect": "/file"}, b"")
    with pytest.raises(Error, match="nginx"):
        fetch("upload/1/a.jpg", label_studio_url=label_studio.url)


def test_no_other_host_is_ever_asked(server, label_studio):
    with Host() as other:
        address = other.url.removeprefix("http://")
        label_studio.answers["/away"] = (302, {"Location": f"{other.url}/cat.jpg"}, b"")
        call(server, "setup", schema=CONFIG, hostname=other.url).raise_for_status()
        references = [other.url, f"//{address}/a", f"{label_studio.url}@{address}/a", "/away"]
        results = predict(server, *references, CAT.as_uri())
        assert [result["code"] for result in results] == ["foreign_host"] * 5
        assert other.requests == []


def fetch(reference, **settings):
    async def fetched():
        async with httpx.AsyncClient() as http:
            allowance = Allowance(UploadMemory(2**20), 1)
            return await Fetcher(
                http, Settings(registry="", admin_token="", **settings), allowance
            ).image(reference, 7)

    return asyncio.run(fetched())


def test_nothing_is_fetched_unless_a_host_is_configured(label_studio):
    with pytest.raises(Error, match="--label-studio-url"):
        fetch(label_studio.url + UPLOAD)
    assert label_studio.requests == []


def test_a_personal_token_is_exchanged_and_storage_goes_through_label_studio(label_studio):
    label_studio.answers["/api/token/refresh/"] = (200, {}, b'{"access": "short-lived"}')
    label_studio.answers["/tasks/7/presign/"] = (303, {"Location": UPLOAD}, b"")
    settings = {"label_studio_url": label_studio.url, "label_studio_token": "a.b.c"}
    assert fetch("s3://photos/cat.jpg", **settings) == CAT.read_bytes()
    refresh, presign, download = label_studio.requests
    assert json.loads(refresh.body) == {"refresh": "a.b.c"}
    assert base64.urlsafe_b64decode(presign.path.split("fileuri=")[1]) == b"s3://photos/cat.jpg"
    assert download.headers["Authorization"] == "Bearer short-lived"
