import base64
import gzip

import numpy as np
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from tests.protocols.conftest import KEY
from tests.support import CAT


def client(server, task, token=KEY):
    return InferenceClient(model=f"{server.url}/hf/{task}", token=token)


@pytest.mark.parametrize("parameters", [{}, {"subtask": "semantic", "mask_threshold": 0.5}])
def test_masks_are_those_of_our_own_route(server, cat, parameters):
    found = client(server, "image-segmentation").image_segmentation(CAT, **parameters)
    assert [(m.label, m.score) for m in found] == [(s.label, s.confidence) for s in cat.segments]
    for mask, segment in zip(found, cat.segments, strict=True):
        assert np.array_equal(np.asarray(mask.mask), segment.mask * 255)


def test_threshold_leaves_out_the_less_confident(server, cat):
    level = (cat.segments[0].confidence + 1) / 2
    found = client(server, "image-segmentation").image_segmentation(CAT, threshold=level)
    assert [mask.label for mask in found] == [
        s.label for s in cat.segments if s.confidence >= level
    ]


def test_classification_lists_five_unless_asked(server):
    classify = client(server, "image-classification").image_classification
    five = classify(CAT.read_bytes())
    assert len(five) == 5 and five[0].label == "cat"
    assert [tag.score for tag in five] == sorted((tag.score for tag in five), reverse=True)
    assert classify(CAT, top_k=2) == five[:2]


def test_the_url_can_pin_a_release(server):
    found = client(server, "image-classification?release=1").image_classification(CAT, top_k=99)
    assert "bus" in [tag.label for tag in found]


@pytest.mark.parametrize("task", ["image-segmentation", "image-classification"])
def test_the_schema_lists_the_queries_for_reading_a_file(server, task):
    route = server.http.get("/openapi.json").json()["paths"][f"/hf/{task}"]["post"]
    assert {"channels", "value_range"} <= {one["name"] for one in route["parameters"]}


def test_the_client_shows_the_cause(server):
    segment = client(server, "image-segmentation").image_segmentation
    with pytest.raises(HfHubHTTPError, match="not an image in a supported format"):
        segment(b"plain text")
    with pytest.raises(HfHubHTTPError, match="semantic"):
        segment(CAT, subtask="panoptic")


def test_a_hub_token_is_no_key_and_is_never_logged(server):
    with pytest.raises(HfHubHTTPError, match="API key"):
        client(server, "image-segmentation", "hf_made_up_secret").image_segmentation(CAT)
    assert "hf_made_up_secret" not in server.log


@pytest.mark.parametrize(
    ("body", "encoding", "status", "cause"),
    [
        (b'{"inputs": "photos/cat.jpg"}', "identity", 400, "not a path or a URL"),
        (b'{"inputs": ', "identity", 400, "Invalid JSON"),
        (b'{"inputs": "", "parameters": {"top_k": 0}}', "identity", 422, "top_k"),
        (b"", "identity", 400, "empty"),
        (bytes(5 * 2**20), "identity", 413, "over the limit"),
        (b'{"inputs": "%s"}' % base64.b64encode(bytes(2**21 + 1)), "identity", 413, "2 MiB"),
        (gzip.compress(bytes(20 * 2**20)), "gzip", 413, "inflates past"),
        (gzip.compress(CAT.read_bytes())[:-9], "gzip", 400, "whole gzip"),
        (b"not gzip", "gzip", 400, "not valid gzip"),
        (b"anything", "br", 400, "gzip or deflate"),
    ],
    ids=range(10),
)
def test_bad_bodies_are_refused_by_name(server, body, encoding, status, cause):
    headers = {"Content-Encoding": encoding}
    answer = server.admin.post("/hf/image-classification", content=body, headers=headers)
    assert answer.status_code == status
    assert cause in answer.json()["error"]
