"""An answer that is a picture, or a tensor, must not pass for "looked, and found none"."""

import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from everseg_registry.registry import Addition, Registry
from everseg_service.answer_headers import answer_headers
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.settings import Settings
from tests.conftest import copy_registry
from tests.support import CAT
from tests.support.classes import renamed

PHOTO = CAT.read_bytes()


@pytest.fixture(scope="module")
def http(starter_template, tmp_path_factory, variant, engine):
    folder = copy_registry(starter_template, tmp_path_factory.mktemp("layers") / "registry")
    Registry.open(folder).register(
        [Addition(renamed("cat", "pet"), "pets"), Addition(variant("é, +1"), "discs")]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Replica, "_open_engine", lambda *_: engine)
        with TestClient(
            create_app(Replica(Settings(registry=str(folder), admin_token="token")))
        ) as client:
            yield client


def test_a_label_map_shows_the_layer_of_the_classes_that_were_named(http):
    def ids(query):
        answer = http.post(f"/v1/segment?format=png&{query}", content=PHOTO)
        return np.unique(Image.open(io.BytesIO(answer.content))).tolist()

    assert ids("classes=pet") == ids("layer=pets") == [0, 21]
    assert ids("") == ids("classes=cat") == [0, 8]


@pytest.mark.parametrize(
    ("query", "code"),
    [
        ("format=png&classes=pet&classes=cat", "several_layers"),
        ("classes=pet&layer=default", "unknown_class"),
    ],
)
def test_a_request_that_could_only_give_zeros_is_refused(http, query, code):
    answer = http.post(f"/v1/segment?{query}", content=PHOTO)
    assert (answer.status_code, answer.json()["code"]) == (422, code)


@pytest.mark.parametrize(
    "path",
    ["/v1/segment?format=png&", "/v1/segment?format=overlay&", "/v1/instances?format=overlay&"],
)
def test_a_picture_says_what_was_cut_short_unchecked_or_left_unread(http, path):
    image = Image.open(CAT)
    image.save(stack := io.BytesIO(), "TIFF", save_all=True, append_images=[image, image])
    headers = http.post(f"{path}max_heads=0", content=stack.getvalue()).headers
    assert {"cat", "pet"} <= set(headers["Everseg-Truncated"].split(","))
    assert (headers["Everseg-Unchecked"], headers["Everseg-Pages"]) == ("%C3%A9%2C%20%2B1", "3")
    plain = http.post(f"{path}classes=bus", content=PHOTO).headers
    assert [name for name in plain if name.startswith("everseg-")] == ["everseg-release"]


def test_other_protocols_say_so_too(http):
    assert "Everseg-Unchecked" in http.post("/hf/image-segmentation", content=PHOTO).headers
    image = {
        "name": "image",
        "datatype": "BYTES",
        "shape": [1],
        "data": [base64.b64encode(PHOTO).decode()],
    }

    def infer(classes, **more):
        return http.post(
            "/v2/models/everseg/infer",
            json={"inputs": [image], "parameters": {"classes": classes}, **more},
        )

    answer = infer("pet", outputs=[{"name": "label_map"}])
    assert set(answer.json()["outputs"][0]["data"]) == {0, 21}
    assert "label_map" not in [one["name"] for one in infer("pet,cat").json()["outputs"]]
    assert "Everseg-Unchecked" in infer("é, +1", outputs=[{"name": "ids"}]).headers


@pytest.mark.parametrize(
    ("names", "value"),
    [(list("abcdefghijkl"), "a,b,c,d,e,f,g,h,i,j,+2"), (["a", "😀" * 200, "b"], "a,+2")],
)
def test_a_count_stands_for_names_that_do_not_fit(names, value):
    answer = SimpleNamespace(truncated=names, unchecked=[], other_channels={})
    assert answer_headers(answer, SimpleNamespace(pages=1)) == {"Everseg-Truncated": value}
