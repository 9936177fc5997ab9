import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException

from everseg_core.answers import Segmentation, Tags
from everseg_core.errors import TooLargeError
from everseg_service.protocols.attachments import MAX_JSON_NUMBERS
from everseg_service.protocols.open_inference.wire import read_request, write_tensor
from tests.protocols.conftest import KEY
from tests.support import CAT


def keyed():
    """A new dictionary each time, since the client writes its own headers into it."""
    return {"Authorization": f"Bearer {KEY}"}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as opened:
        yield opened


def image(values, datatype="BYTES", binary=True):
    array = np.array([values], object) if datatype == "BYTES" else values
    tensor = triton.InferInput("image", list(array.shape), datatype)
    tensor.set_data_from_numpy(array, binary_data=binary)
    return [tensor]


def test_health_needs_no_key_and_the_rest_does(client):
    assert client.is_server_live() and client.is_server_ready()
    assert not client.is_model_ready("everseg")
    assert client.is_model_ready("everseg", headers=keyed())
    assert client.is_model_ready("everseg", "1", keyed())
    assert not client.is_model_ready("everseg", "99", keyed())
    assert not client.is_model_ready("resnet", headers=keyed())
    assert client.get_server_metadata(keyed())["extensions"] == ["binary_tensor_data"]


def test_binary_tensors_hold_our_own_answer_as_the_metadata_says(client, cat):
    result = client.infer("everseg", image(CAT.read_bytes()), request_id="é7", headers=keyed())
    response, metadata = (
        result.get_response(),
        client.get_model_metadata("everseg", headers=keyed()),
    )
    assert (response["id"], [response["model_version"]]) == ("é7", metadata["versions"])
    for sent, declared in zip(response["outputs"], metadata["outputs"], strict=True):
        assert (sent["name"], sent["datatype"]) == (declared["name"], declared["datatype"])
        assert len(sent["shape"]) == len(declared["shape"]) and "data" not in sent
    assert list(result.as_numpy("labels")) == [s.label.encode() for s in cat.segments]
    assert list(result.as_numpy("ids")) == [s.id for s in cat.segments]
    assert np.allclose(result.as_numpy("scores"), [s.score for s in cat.segments])
    assert np.allclose(result.as_numpy("confidences"), [s.confidence for s in cat.segments])
    assert np.array_equal(result.as_numpy("label_map"), cat.label_map())
    assert Segmentation.model_validate_json(result.as_numpy("segmentation")[0]) == cat
    assert Tags.model_validate_json(result.as_numpy("tags")[0]).tags[0].label == "cat"


def test_json_tensors_and_a_mix(client, cat):
    outputs = [
        triton.InferRequestedOutput("label_map", binary_data=False),
        triton.InferRequestedOutput("labels"),
    ]
    inputs = image(base64.b64encode(CAT.read_bytes()), binary=False)
    result = client.infer("everseg", inputs, outputs=outputs, headers=keyed())
    assert [sent["name"] for sent in result.get_response()["outputs"]] == ["label_map", "labels"]
    assert np.array_equal(result.as_numpy("label_map"), cat.label_map())
    assert b"cat" in result.as_numpy("labels")


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_compressed_pixels(client, cat, compression):
    inputs = image(np.asarray(Image.open(CAT)), "UINT8")
    result = client.infer(
        "everseg", inputs, headers=keyed(), request_compression_algorithm=compression
    )
    assert np.array_equal(result.as_numpy("label_map"), cat.label_map())


def test_a_version_is_a_release_and_nothing_found_is_empty_tensors(client):
    parameters = {"classes": ["bus"], "fusion": "none"}
    result = client.infer(
        "everseg", image(CAT.read_bytes()), "1", headers=keyed(), parameters=parameters
    )
    assert result.get_response()["model_version"] == "1"
    assert result.as_numpy("labels").shape == result.as_numpy("ids").shape == (0,)
    assert result.as_numpy("label_map") is None


@pytest.mark.parametrize(
    ("classes", "found"), [("cat", [b"cat"]), ("dog", []), ("dog, cat", [b"cat"])]
)
def test_classes_may_be_a_string_as_the_protocol_has_it(client, classes, found):
    parameters = {"classes": classes}
    result = client.infer(
        "everseg", image(CAT.read_bytes()), headers=keyed(), parameters=parameters
    )
    assert list(result.as_numpy("labels")) == found


def test_the_client_shows_the_cause(client):
    with pytest.raises(InferenceServerException, match="this server has only 'everseg'"):
        client.infer("resnet", image(b""), headers=keyed())
    with pytest.raises(InferenceServerException, match=r"\[height, width, 3\]"):
        client.infer("everseg", image(np.zeros((3, 8, 8), np.uint8), "UINT8"), headers=keyed())


def document(**tensor):
    return json.dumps({"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], **tensor}]})


def test_flat_nested_and_binary_pixels_are_the_same_image():
    pixels = np.random.default_rng(0).integers(0, 256, (1, 2, 5, 3), np.uint8)
    tensor = {"datatype": "UINT8", "shape": pixels.shape}
    header = document(**tensor, parameters={"binary_data_size": pixels.size}).encode()
    files = {
        read_request(len(header), header + pixels.tobytes())[0],
        read_request(None, document(**tensor, data=pixels.tolist()).encode())[0],
        read_request(None, document(**tensor, data=pixels.ravel().tolist()).encode())[0],
    }
    assert len(files) == 1


@pytest.mark.parametrize(
    ("tensor", "binary", "status", "cause"),
    [
        ({}, b"", 422, "either"),
        ({"name": "input", "data": [""]}, b"", 422, "'image'"),
        ({"shape": [2], "data": ["", ""]}, b"", 422, "one image"),
        ({"data": [7]}, b"", 422, "base64"),
        ({"parameters": {"binary_data_size": 9}}, b"short", 400, "5 bytes follow"),
        ({"parameters": {"binary_data_size": 5}}, b"\7\0\0\0x", 400, "its length"),
        ({"datatype": "UINT8", "shape": [1, 1, 3], "data": [1, 2]}, b"", 400, "do not fill"),
        ({"datatype": "UINT8", "shape": [1, 1, 3], "data": [1, 2, 256]}, b"", 422, "0 to 255"),
        ({"datatype": "UINT8", "shape": [1, 1, 3], "data": [[1], 2.5]}, b"", 422, "0 to 255"),
    ],
)
def test_bad_tensors_are_refused_by_name(server, tensor, binary, status, cause):
    header = document(**tensor).encode()
    headers = {"Inference-Header-Content-Length": str(len(header))}
    answer = server.admin.post("/v2/models/everseg/infer", content=header + binary, headers=headers)
    assert answer.status_code == status
    assert cause in answer.json()["error"]


def test_tensors_in_json_are_bounded_both_ways():
    many = document(datatype="UINT8", shape=[3000, 1000, 3], data=[0] * 9_000_000)
    with pytest.raises(TooLargeError, match="binary data"):
        read_request(None, many.encode())
    with pytest.raises(TooLargeError, match="binary data"):
        write_tensor("label_map", "UINT16", np.zeros(MAX_JSON_NUMBERS + 1, "u2"), binary=False)
