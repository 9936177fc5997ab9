import inspect
import io
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

import everseg
from everseg import _http
from everseg._uploads import zipped
from everseg_core import errors
from tests.conftest import copy_registry
from tests.protocols.hosts import Host
from tests.support import CAT, code_of, eventually
from tests.support.classes import starter_path, unrelated
from tests.support.processes import TOKEN, Server

KEY = "test-key"
BUSY = (503, {"Retry-After": "2"}, b'{"error": "busy", "code": "overloaded"}')


@pytest.fixture(scope="module")
def server(starter_template, tmp_path_factory):
    registry = copy_registry(starter_template, tmp_path_factory.mktemp("client") / "registry")
    with Server(registry, "--api-key", KEY) as running:
        yield running


@pytest.fixture
def client(server):
    with everseg.Client(server.url, token=TOKEN + "\n") as opened:
        yield opened


@pytest.fixture
def host():
    with Host() as running:
        yield running


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(_http, "time", type("Clock", (), {"sleep": taken.append}))
    return taken


def test_it_loads_no_runtime():
    heavy = {"torch", "onnxruntime", "fastapi", "boto3"}
    code = f"import everseg, sys; everseg.Client(); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("method", ["segment", "tags"])
def test_it_takes_what_the_local_model_takes(method):
    remote, local = (inspect.signature(getattr(c, method)) for c in (everseg.Client, everseg.Model))
    assert list(remote.parameters.values())[:-1] == list(local.parameters.values())


def test_answers_are_those_of_the_local_model(server, client):
    local = everseg.open(server.registry)
    answer, expected = client.segment(CAT, fusion="none"), local.segment(CAT, fusion="none")
    assert answer.model_dump() == expected.model_dump() and answer.segments[0].label == "cat"
    assert answer.segments[0].mask.sum() == answer.segments[0].area
    assert answer.overlay().tobytes() == expected.overlay().tobytes()
    assert Image.open(io.BytesIO(answer._repr_png_())).size == (answer.width, answer.height)
    asked = {"classes": ["dog", "cat"], "threshold": 0.25, "explain": True}
    assert client.tags(CAT, **asked) == local.tags(CAT, **asked)


def test_every_form_of_an_image_gives_the_same_answer(client):
    image, exif, sideways = Image.open(CAT), Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(sideways, "PNG", exif=exif)
    forms = [str(CAT), sideways.getvalue(), Image.open(sideways), np.asarray(image)]
    assert len({client.segment(form).model_dump_json() for form in forms}) == 1


def test_errors_keep_their_kind_and_code(server, client):
    with pytest.raises(errors.ParameterError, match="no class 'unicorn'") as caught:
        client.segment(CAT, classes="unicorn")
    assert caught.value.code == "unknown_class"
    with pytest.raises(errors.NotFoundError, match="no release 999"):
        client.tags(CAT, release=999)
    with pytest.raises(errors.NotFoundError, match="no class 'unicorn'"):
        client.remove("unicorn")
    with pytest.raises(errors.NotFoundError, match=r"absent\.everseg"):
        client.register("absent.everseg")
    with pytest.raises(errors.ParameterError, match="http://"):
        everseg.Client(server.url.removeprefix("http://"))


def test_a_key_reads_and_only_the_token_changes(server):
    with everseg.Client(server.url) as anonymous, pytest.raises(errors.UnauthorizedError):
        anonymous.classes()
    with everseg.Client(server.url, api_key=KEY) as reader:
        assert reader.export("CAT") == starter_path("cat").read_bytes()
        with pytest.raises(errors.UnauthorizedError, match="admin token"):
            reader.rollback(1)


def test_register_replace_remove_and_roll_back(client, tmp_path):
    name, file = "a/b & 猫?", tmp_path / "class.everseg"
    file.write_bytes(unrelated(name, 1))
    added = client.register(file, layer="odd", note="why not")
    assert [(entry.name, entry.layer) for entry in added.classes] == [(name, "odd")]
    assert not client.register(file).changed
    with pytest.raises(errors.ConflictError) as caught:
        client.register(unrelated(name, 2))
    assert caught.value.code == "class_exists"
    assert client.register(unrelated(name, 2), replace=True).classes[0].version == 2
    client.remove(name)
    assert name not in [entry.name for entry in client.classes()]
    assert client.export(name, release=added.release) == file.read_bytes()
    client.rollback(added.release)
    assert client.export(name) == file.read_bytes()
    assert [release.note for release in client.releases(last=4)] == ["why not", "", "", ""]


def test_teaching_from_a_folder(client, shapes):
    job = client.submit(shapes, classes=["ball"], layer="toys", max_images=3)
    behind = client.submit(shapes, classes="crate")
    assert client.cancel(behind).state == "cancelled"
    with pytest.raises(everseg.Error, match="cancelled"):
        client.wait(behind)
    learning = client.wait(job.id)
    assert [(one.name, one.layer, one.images) for one in learning.classes] == [("ball", "toys", 3)]
    assert client.tags(shapes / "JPEGImages/9.jpg", classes="ball").release == learning.release
    assert [one.id for one in client.jobs()] == [behind.id, job.id]
    with pytest.raises(everseg.Error, match="'ball' exists") as caught:
        client.wait(client.submit(shapes, classes="ball"))
    assert caught.value.code == "class_exists"
    with pytest.raises(errors.ParameterError, match="a folder, a video or an intact zip"):
        client.submit(CAT)


def test_a_folder_is_packed_through_links_and_without_hidden_files(tmp_path):
    for name in ("set/labels.json", "set/.git/config", "set/.env", "elsewhere/a.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "set/images").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    with zipped(tmp_path / "set") as file:
        assert sorted(zipfile.ZipFile(file).namelist()) == ["set/images/a.jpg", "set/labels.json"]


def test_a_503_is_tried_again_no_sooner_than_asked(host, pauses):
    answers = [BUSY, BUSY, (200, {}, b'{"release": 3, "tags": []}')]
    host.answers["/under/a/path/v1/tags"] = lambda: answers.pop(0)
    assert everseg.Client(f"{host.url}/under/a/path").tags(CAT).release == 3
    assert [request.body for request in host.requests] == [CAT.read_bytes()] * 3
    assert len(pauses) == 2 and min(pauses) >= 2


def test_retries_end_and_a_rollback_has_none(host, pauses):
    host.answers = {"/v1/releases": BUSY, "/v1/admin/rollback": BUSY}
    client = everseg.Client(host.url, retries=2)
    with pytest.raises(errors.UnavailableError, match="busy"):
        client.releases()
    assert len(host.requests) == 3
    with pytest.raises(errors.UnavailableError, match="busy"):
        client.rollback(1)
    assert len(host.requests) == 4


def test_a_dataset_is_sent_again_only_where_no_job_can_have_been_made(host, pauses, shapes):
    full = (503, {}, b'{"error": "full", "code": "too_many_jobs"}')
    answers = [full, (503, {}, b'{"error": "no reply", "code": "storage_unavailable"}')]
    host.answers["/v1/admin/jobs"] = lambda: answers.pop(0)
    with pytest.raises(errors.UnavailableError, match="no reply"):
        everseg.Client(host.url).submit(shapes)
    first, second = host.requests
    assert len(first.body) == len(second.body) > 1000


def test_silence_a_hang_up_and_a_strange_page_are_errors_of_ours(host):
    ended = threading.Event()
    host.answers["/v1/releases"] = lambda: ended.wait(60) and BUSY
    host.answers["/v1/tags"] = lambda: None
    host.answers["/v1/classes"] = (200, {}, b"<html>")
    calls = {
        "timeout": everseg.Client(host.url, timeout=0.05).releases,
        "unreachable": lambda: everseg.Client(host.url).tags(CAT),
        "unexpected_answer": everseg.Client(host.url).classes,
    }
    for code, call in calls.items():
        with pytest.raises(everseg.Error) as caught:
            call()
        assert caught.value.code == code
    ended.set()


def test_by_default_it_outwaits_slow_work_but_not_a_silent_listing(host, monkeypatch):
    monkeypatch.setattr(_http, "_DEFAULT_TIMEOUT_SECONDS", 0.2)
    client, given_up = everseg.Client(host.url), threading.Event()
    tags = (200, {}, b'{"release": 3, "tags": []}')
    host.answers = dict.fromkeys(["/v1/tags", "/v1/releases"], lambda: given_up.wait(60) and tags)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(client.tags, CAT)
        eventually(lambda: host.requests)
        assert code_of(client.releases) == "timeout"
        given_up.set()
        assert slow.result().release == 3


def test_a_class_file_is_asked_for_with_the_admin_token(server):
    with everseg.Client(server.url, token=TOKEN, api_key=KEY) as both:
        both._server._http.event_hooks["request"] = [(sent := []).append]
        assert both.export("cat") == starter_path("cat").read_bytes()
    assert sent[-1].headers["Authorization"] == f"Bearer {TOKEN}"
