"""From serving back to learning: metrics by class, and `--collect`."""

import io
import threading
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image, ImageOps
from prometheus_client.parser import text_string_to_metric_families

import everseg
from everseg_cascade import patch_stage
from everseg_core.media.metadata import without_metadata
from everseg_core.media.photo import Photo
from everseg_core.options import Reading
from everseg_registry.draft import ClassSettings
from everseg_registry.errors import StorageError
from everseg_registry.examples.forgetting import forget
from everseg_registry.registry import Addition, Registry
from everseg_service.app import create_app
from everseg_service.monitoring import collecting
from everseg_service.replica import Replica
from everseg_service.settings import Settings
from tests.conftest import copy_registry
from tests.core.media.test_metadata import SECRET, tagged
from tests.core.media.test_tiff import tiff
from tests.support import ASTRONAUT, CAT, code_of, eventually
from tests.support.classes import renamed
from tests.support.discs import field, photo_of
from tests.support.parts import part
from tests.support.shapes import BALLS, batch


def jpeg(image, quality=90):
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


PICTURE = Image.open(CAT)
CATS = [jpeg(one) for one in (PICTURE, ImageOps.mirror(PICTURE), PICTURE.crop((40, 9, 420, 290)))]


@pytest.fixture
def serve(engine, monkeypatch):
    monkeypatch.setattr(Replica, "_open_engine", lambda *_: engine)
    with ExitStack() as stack:

        def serve(registry, **settings):
            replica = Replica(Settings(registry=str(registry), admin_token="token", **settings))
            return stack.enter_context(
                TestClient(create_app(replica), raise_server_exceptions=False)
            )

        yield serve


@pytest.fixture
def doubting(starter_registry, serve):
    """The cat's cut lies at its own confidence in the photo."""
    [tag] = serve(starter_registry).post("/v1/tags", content=CATS[0]).json()["tags"]
    registry = Registry.open(starter_registry)
    registry.set("cat", ClassSettings(min_confidence=tag["confidence"]))
    return registry


def scrape(http, name, label="class"):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {s.labels.get(label): s.value for f in families for s in f.samples if s.name == name}


def send(http, *photos):
    """And wait until the collector has dealt with each."""
    for photo in photos:
        before = sum(outcomes(http).values())
        assert http.post("/v1/segment", content=photo).status_code == 200
        eventually(lambda before=before: sum(outcomes(http).values()) > before)
    return {name: count for name, count in outcomes(http).items() if count}


def outcomes(http):
    return scrape(http, "everseg_collected_total", "outcome")


def test_every_protocol_counts_and_a_changed_camera_shows(serve, discs):
    http, photos = serve(discs.registry), [photo_of(field(n, n)[0]).data for n in (7, 9, 0)]
    for photo in photos:
        http.post("/v1/instances", content=photo)
    usual = scrape(http, "everseg_class_unlike_sum")["disc"] / 3
    http.post("/v1/suggest?class=disc", content=photos[0])
    http.post("/v1/tags", content=CAT.read_bytes())
    assert http.post("/hf/image-segmentation", content=ASTRONAUT.read_bytes()).json() == []
    totals = ["routed_total", "present_total", "doubtful_total", "objects_total", "unlike_count"]
    assert [scrape(http, f"everseg_class_{name}")["disc"] for name in totals] == [3, 2, 0, 16, 5]
    assert (scrape(http, "everseg_class_unlike_sum")["disc"] - 3 * usual) / 2 > usual + 0.2


def test_only_the_latest_classes_get_their_own_series(serve, starter_registry, monkeypatch):
    monkeypatch.setattr(patch_stage, "MAX_WATCHED", 2)
    name, registry = 'a "cat" \\ {x}', Registry.open(starter_registry)
    registry.register([Addition(renamed("cat", name), "pets")])
    http = serve(starter_registry)
    for query in ("", "?release=2", "?release=1"):
        http.post(f"/v1/tags{query}", content=CATS[0])
    assert scrape(http, "everseg_class_present_total") == {"": 2, name: 2, "tvmonitor": 0}
    registry.remove(name)
    eventually(
        lambda: scrape(http, "everseg_class_present_total").keys() == {"", "train", "tvmonitor"}
    )


def test_nothing_is_kept_unless_asked_for(serve, doubting):
    http = serve(doubting.store.location)
    http.post("/v1/segment", content=CATS[0])
    assert scrape(http, "everseg_class_doubtful_total")["cat"] == 1
    assert (sum(outcomes(http).values()), doubting.store.keys("examples")) == (0, [])


def test_replicas_share_the_limit_and_pass_over_repeats(serve, doubting):
    one, other = (serve(doubting.store.location, collect=2) for _ in range(2))
    one.post("/v1/segment", content=ASTRONAUT.read_bytes())
    assert send(one, CATS[0], CATS[0]) == {"kept": 1, "repeat": 1}
    assert send(other, jpeg(PICTURE, 80), *CATS[1:]) == {"repeat": 1, "kept": 1, "full": 1}
    examples = doubting.examples("cat")
    first, second = examples.read().listing().examples
    assert [examples.store.photo(kept) for kept in (first, second)] == CATS[:2]
    assert (first.kind, first.name[-4:], examples.read().listing().waiting) == (
        "unlabelled",
        ".jpg",
        2,
    )
    examples.label(first.photo, first.version, "positive", None, correction=True)
    assert send(one, CATS[2])["kept"] == 2


def test_what_was_forgotten_is_not_collected_again(serve, doubting):
    http = serve(doubting.store.location, collect=2)
    send(http, CATS[0])
    forget(doubting, "cat")
    assert send(http, CATS[0]) == {"kept": 1, "repeat": 1}
    assert doubting.store.keys("examples/photos") == []


@pytest.mark.parametrize("first", ["collected", "given"])
def test_nor_is_what_another_class_forgot(serve, doubting, first):
    sent = tagged(PICTURE, "JPEG", quality=90)
    kept = without_metadata(Photo.from_bytes(sent)) if first == "collected" else sent
    doubting.examples("dog").add(kept, "a.jpg")
    forget(doubting, "dog")
    assert send(serve(doubting.store.location, collect=2), sent) == {"repeat": 1}
    assert doubting.store.keys("examples/photos") == []


def test_a_collected_photo_is_upright_and_does_not_say_where_it_was_taken(serve, doubting):
    sideways = tagged(PICTURE.transpose(Image.Transpose.ROTATE_90), "JPEG", 6, quality=90)
    assert send(serve(doubting.store.location, collect=2), sideways) == {"kept": 1}
    examples = doubting.examples("cat")
    [kept] = map(examples.store.photo, examples.collected())
    assert SECRET not in kept and Photo.from_bytes(kept).size == PICTURE.size


def stains(seed, stain=0):
    """A TIFF of two 16-bit channels. The first is another part, upside down."""
    planes = [
        np.asarray(part(*one)[0].convert("L"), np.uint16) * 16 for one in ([99], [seed, stain])
    ]
    return tiff(np.array([planes[0][::-1], planes[1]]), imagej=True, metadata={"axes": "CYX"})


def test_a_collected_tiff_teaches_the_channels_that_its_class_sees(serve, empty_template, tmp_path):
    (good := tmp_path / "good").mkdir()
    for seed in range(6):
        (good / f"{seed}.tif").write_bytes(stains(seed))
    folder = copy_registry(empty_template, tmp_path / "registry")
    everseg.learn(classes="flaw", good=good, channels=2, add=True, registry=folder)
    http, faulty = serve(folder, collect=5), stains(40, 16)
    for data, channels in ((stains(41, 16), "2,1"), (stains(41, 16), "1"), (faulty, "2")):
        http.post("/v1/segment", params={"channels": channels}, content=data).raise_for_status()
    examples = Registry.open(folder).examples("flaw")
    seen = Photo.from_bytes(faulty).read_as(Reading.checked(channels=[2])).decode()

    def is_seen(one):
        return np.array_equal(Photo.from_bytes(examples.store.photo(one)).decode(), seen)

    eventually(lambda: any(map(is_seen, examples.collected())))
    [kept] = examples.collected()
    examples.label(kept.photo, kept.version, "positive", None, correction=True)
    everseg.learn(classes="flaw", add=True, force=True, registry=folder)
    [entry] = serve(folder).get("/v1/classes").json()["classes"]
    assert (entry["version"], entry["card"]["images"]) == (2, 1)
    assert [one["number"] for one in entry["card"]["channels"]] == [2]


def test_collected_photos_do_not_open_a_starter_to_adding(serve, doubting, tmp_path):
    send(serve(doubting.store.location, collect=2), CATS[0])
    photos = batch(tmp_path / "photos", BALLS[:2], name="cat")
    location = doubting.store.location
    assert code_of(lambda: everseg.learn(photos, registry=location, add=True)) == "no_examples"


def test_a_store_that_hangs_and_fails_holds_up_no_request(serve, doubting, monkeypatch):
    http, released = serve(doubting.store.location, collect=5), threading.Event()
    monkeypatch.setattr(collecting, "_WAITING_BYTES", 1)

    def fail(*_):
        released.wait(60)
        raise StorageError("down")

    with monkeypatch.context() as outage:
        outage.setattr(http.app.state.replica.registry.store, "create", fail)
        assert [http.post("/v1/tags", content=cat).status_code for cat in CATS] == [200] * 3
        assert outcomes(http)["dropped"] == 2
        released.set()
        eventually(lambda: outcomes(http)["dropped"] == 3)
    assert send(http, CATS[0]) == {"dropped": 3, "kept": 1}


@pytest.mark.parametrize(("failures", "status"), [(1, 200), (2, 503)])
def test_a_gpu_that_stays_failed_ends_the_replica(serve, empty_template, engine, failures, status):
    class Failing:
        device, faults = "cuda", [RuntimeError("an illegal memory access")] * failures

        def run(self, pixels):
            if self.faults:
                raise self.faults.pop()
            return engine.runtime.run(pixels)

    http, ended = serve(empty_template), threading.Event()
    replica = http.app.state.replica
    replica.live.current.runner.engine = replace(engine, runtime=Failing(), merged=None)
    replica.on_device_failure = ended.set
    assert http.post("/v1/tags", content=CATS[0]).status_code == 500
    assert [http.get(path).status_code for path in ("/healthz", "/readyz")] == [status] * 2
    assert ended.is_set() == (status == 503)
