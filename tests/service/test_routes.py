"""The /v1 routes, against a real server."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from tests.support import CAT, eventually
from tests.support.classes import renamed, starter_path
from tests.support.processes import run_json

PHOTO = CAT.read_bytes()


@pytest.fixture(scope="module")
def answer(server):
    return server.http.post("/v1/segment", content=PHOTO, params={"release": 1}).json()


@pytest.fixture
def restored(server):
    yield
    server.admin.post("/v1/admin/rollback", json={"release": 1}).raise_for_status()


def failure(response):
    assert response.json().keys() == {"error", "code"}
    assert "Everseg-Release" in response.headers
    return response.status_code, response.json()["code"]


def png_declaring(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(b"\0")) + chunk(b"IEND")


def test_a_posted_photo_comes_back_with_a_mask(answer):
    assert answer.keys() == {
        "release",
        "width",
        "height",
        "truncated",
        "unchecked",
        "routed",
        "segments",
    }
    assert (answer["width"], answer["height"]) == (451, 300)
    cat = answer["segments"][0]
    assert list(cat) == ["label", "id", "layer", "score", "confidence", "area", "bbox", "mask"]
    assert (cat["label"], cat["id"], cat["layer"]) == ("cat", 8, "default")
    assert coco.decode(cat["mask"]).sum() == cat["area"] > 451 * 300 / 2


def test_a_form_gives_the_same_answer_as_a_raw_body(server, answer):
    assert server.http.post("/v1/segment?release=1", files={"image": PHOTO}).json() == answer


def test_tags_agree_with_segments(server, answer):
    cat = answer["segments"][0]
    expected = {
        "label": "cat",
        "score": cat["score"],
        "confidence": cat["confidence"],
        "present": True,
    }
    assert server.http.post("/v1/tags?release=1", content=PHOTO).json() == {
        "release": 1,
        "tags": [expected],
        "truncated": [],
        "unchecked": [],
    }


def test_png_is_the_label_map_and_overlay_a_picture(server, answer):
    labels, picture = (
        Image.open(
            io.BytesIO(server.http.post(f"/v1/segment?format={kind}", content=PHOTO).content)
        )
        for kind in ("png", "overlay")
    )
    assert labels.mode == "P"
    assert np.array_equal(np.array(labels) == 8, coco.decode(answer["segments"][0]["mask"]))
    assert (picture.mode, picture.size) == ("RGB", (451, 300))


def test_masks_fit_the_upright_image(server, answer):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.open(CAT).transpose(Image.Transpose.ROTATE_90).save(buffer, "PNG", exif=exif)
    assert server.http.post("/v1/segment?release=1", content=buffer.getvalue()).json() == answer


@pytest.mark.parametrize(
    ("body", "query", "expected"),
    [
        (b"", "", (400, "unreadable_image")),
        (PHOTO[:4000], "", (400, "unreadable_image")),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "", (415, "unsupported_image")),
        (png_declaring(40_000, 40_000), "", (413, "too_large")),
        (png_declaring(11_000, 11_000), "", (413, "too_large")),
        (PHOTO, "classes=yeti", (422, "unknown_class")),
        (PHOTO, "class=dog", (422, "bad_parameter")),
        (PHOTO, "Max-Heads=1", (422, "bad_parameter")),
        (PHOTO, "threshold=nan", (422, "bad_parameter")),
        (PHOTO, "fusion=loose", (422, "bad_parameter")),
        (PHOTO, "fusion=none&format=png", (422, "bad_parameter")),
        (PHOTO, "release=999", (404, "unknown_release")),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_a_bad_request_gets_its_status_and_code(server, body, query, expected):
    assert failure(server.http.post(f"/v1/segment?{query}", content=body)) == expected


@pytest.mark.parametrize("name", ["max_objects", "pixel_size"])
@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "1e200"])
def test_a_limit_or_a_size_must_be_positive_and_finite(server, name, value):
    response = server.http.post(f"/v1/instances?{name}={value}", content=PHOTO)
    assert failure(response) == (422, "bad_parameter") and name in response.json()["error"]


def test_measures_come_only_when_asked_for_and_max_heads_says_whom_it_left_out(server, answer):
    def ask(query):
        return server.http.post(f"/v1/segment?release=1&{query}", content=PHOTO).json()

    [plain, *_], [measured, *_] = answer["segments"], ask("pixel_size=2")["segments"]
    assert measured.pop("measures")["area"] == 4 * plain["area"] and measured == plain
    assert ask(f"min_area={plain['area'] + 1}&classes=cat")["segments"] == []
    assert answer["truncated"] == [] and ask("max_heads=0&classes=cat")["truncated"] == ["cat"]


def test_a_misspelt_parameter_is_named_and_a_foreign_one_passes(server):
    response = server.admin.post("/v1/admin/classes?layers=gear", content=b"")
    assert response.json()["error"] == "there is no parameter 'layers'; did you mean 'layer'?"
    assert server.http.get("/v1/classes?_=1&trace=2").is_success


def test_a_body_of_no_declared_length_is_cut_off_at_the_limit(server):
    chunks = (bytes(2**20) for _ in range(65))
    assert failure(server.http.post("/v1/tags", content=chunks)) == (413, "too_large")


def test_a_form_without_the_image_field_says_so(server):
    response = server.http.post("/v1/tags", files={"photo": PHOTO})
    assert failure(response) == (422, "bad_parameter")
    assert "'image'" in response.json()["error"]


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
@pytest.mark.parametrize("route", ["POST classes", "DELETE classes/8", "POST rollback"])
def test_admin_routes_need_the_token(server, route, headers):
    method, path = route.split()
    response = server.http.request(method, f"/v1/admin/{path}", headers=headers)
    assert failure(response) == (401, "unauthorized")
    assert ("is not this server's" if headers else "needs the header") in response.json()["error"]


def test_register_replace_download_and_remove(server, restored):
    name = "../猫 <b>"
    first, second = renamed("cat", name), renamed("dog", name)

    def register(data, **params):
        return server.admin.post("/v1/admin/classes", files={"file": data}, params=params)

    created = register(first, layer="pets")
    assert created.status_code == 201
    tags = server.http.post("/v1/tags", content=PHOTO).json()
    assert (tags["release"], {t["label"] for t in tags["tags"]}) == (
        created.json()["release"],
        {"cat", name},
    )
    again = register(first, layer="pets")
    assert (again.status_code, again.json()["release"]) == (200, created.json()["release"])
    assert failure(register(second)) == (409, "class_exists")
    assert register(second, replace=True).status_code == 201

    entry = server.http.get("/v1/classes").json()["classes"][-1]
    assert (entry["name"], entry["layer"], entry["version"]) == (name, "pets", 2)
    assert failure(server.http.get(f"/v1/classes/{entry['id']}/file")) == (401, "unauthorized")
    download = server.admin.get(f"/v1/classes/{entry['id']}/file")
    assert download.content == second
    assert "/" not in download.headers["Content-Disposition"]

    assert server.admin.delete(f"/v1/admin/classes/{entry['id']}").is_success
    assert failure(server.admin.delete(f"/v1/admin/classes/{entry['id']}")) == (
        404,
        "unknown_class",
    )
    assert server.http.get("/v1/releases").json()["releases"][-1]["change"] == f"remove {name}"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (starter_path("cat").read_bytes()[:-9], (400, "bad_class_file")),
        (renamed("cat", "stray", backbone="0" * 64), (409, "wrong_backbone")),
    ],
    ids=["truncated", "wrong backbone"],
)
def test_a_refused_class_file_leaves_the_live_release(server, data, expected):
    before = server.http.get("/v1/classes").json()
    assert failure(server.admin.post("/v1/admin/classes", content=data)) == expected
    assert server.http.get("/v1/classes").json() == before


def test_a_change_made_elsewhere_is_served_unasked(server, restored):
    release = run_json("remove", "cat", "--registry", server.registry)["release"]
    eventually(lambda: server.http.get("/v1/classes").json()["release"] == release)
    assert "cat" not in server.http.post("/v1/segment", content=PHOTO).json()["routed"]


def test_probes_are_answered_while_inference_runs(server, answer):
    """A blocked event loop would let through no more than the probe or two around the request."""
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(server.http.post, "/v1/segment?detail=high", content=PHOTO)
        probes = 0
        while not slow.done():
            probes += server.http.get("/healthz").is_success
    assert probes > 20
    detailed = slow.result().json()["segments"][0]
    assert (detailed["label"], detailed["mask"]["size"]) == ("cat", [300, 451])
    assert detailed["mask"] != answer["segments"][0]["mask"]


def test_the_server_has_not_loaded_torch(server, answer):
    maps = Path(f"/proc/{server.process.pid}/maps")
    if not maps.exists():
        pytest.skip("needs Linux")
    assert "onnxruntime" in maps.read_text()
    assert "libtorch" not in maps.read_text()
