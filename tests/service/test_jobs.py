"""Training jobs on a server without Redis, which runs them itself."""

import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support import eventually
from tests.support.jobs import reaches, submit, zipped
from tests.support.processes import Server
from tests.support.shapes import scene


@pytest.fixture(scope="module")
def dataset(shapes):
    return zipped(shapes)


def training_process(server):
    [child] = eventually(psutil.Process(server.process.pid).children)
    eventually(lambda: "everseg_training.jobs.child" in child.cmdline())
    return child


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_job_outlives_its_server_and_publishes_one_release(empty_registry, dataset):
    with Server(empty_registry) as server:
        fields = {"classes": "ball", "layer": "toys", "note": "for the demo", "max_images": 2}
        job_id = submit(server.admin, dataset, **fields)
        child = training_process(server)
    assert is_gone(child)
    with Server(empty_registry, "--poll", 3600) as server:
        job = reaches(server.admin, job_id)
        assert (job["state"], job["progress"], job["attempts"]) == ("done", 1, 1), job
        [live] = server.http.get("/v1/classes").json()["classes"]
        [learned] = job["result"]["classes"]
        assert (live["name"], live["layer"], live["digest"]) == ("ball", "toys", learned["digest"])
        assert (job["release"], job["result"]["release"], learned["file"]) == (2, 2, None)
        release = server.http.get("/v1/releases").json()["releases"][-1]
        assert (release["release"], release["job"], release["note"]) == (2, job_id, "for the demo")
        assert server.admin.delete(f"/v1/admin/jobs/{job_id}").json()["code"] == "job_finished"
        eventually(lambda: not any((empty_registry / "uploads").iterdir()))

        again = reaches(server.admin, submit(server.admin, dataset, classes="Ball"))
        assert (again["state"], again["code"]) == ("failed", "class_exists")

        submit(server.admin, dataset, classes="crate")
        child = training_process(server)
        scratch = Path(child.cmdline()[-1])
        server.process.kill()
        eventually(lambda: is_gone(child))
        assert not scratch.exists()


def test_cancelling_stops_a_running_job_and_a_queued_one(server, dataset):
    running = submit(server.admin, dataset)
    child = training_process(server)
    child.suspend()  # so that it cannot finish first
    queued = submit(server.admin, dataset)
    for job_id in (queued, running, running):
        assert server.admin.delete(f"/v1/admin/jobs/{job_id}").json()["state"] == "cancelled"
    eventually(lambda: is_gone(child))
    jobs = server.admin.get("/v1/admin/jobs", params={"last": 2}).json()["jobs"]
    assert [(job["id"], job["state"], job["attempts"]) for job in jobs] == [
        (queued, "cancelled", 0),
        (running, "cancelled", 1),
    ]
    assert server.http.get("/readyz").json()["release"] == 1


def test_a_job_whose_process_keeps_dying_is_given_up(server, dataset):
    job_id = submit(server.admin, dataset)
    for _ in range(3):
        child = training_process(server)
        child.kill()
        eventually(lambda child=child: not child.is_running())
    job = reaches(server.admin, job_id)
    assert (job["state"], job["code"], job["attempts"]) == ("failed", "worker_died", 3)


def test_a_faulty_dataset_is_named_as_the_user_knows_it(server, shapes, tmp_path):
    faulty = shutil.copytree(shapes, tmp_path / "faulty")
    (faulty / "JPEGImages" / "3.jpg").write_bytes(b"not a picture")
    job = reaches(server.admin, submit(server.admin, zipped(faulty)))
    assert job["state"] == "failed"
    assert "JPEGImages/3.jpg" in job["error"]
    assert tempfile.gettempdir() not in job["error"] and "everseg-" not in job["error"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"class": "ball"}, "'class'"),
        ({"replace": "perhaps"}, "replace"),
        ({"layer": "a\nb"}, "control characters"),
        ({"note": "x" * 1001}, "note"),
    ],
)
def test_a_bad_field_is_refused_at_once(server, dataset, fields, cause):
    answer = server.admin.post("/v1/admin/jobs", files={"dataset": dataset}, data=fields)
    assert answer.status_code == 422
    assert cause in answer.json()["error"]


def test_what_is_not_a_zip_in_a_form_is_refused_at_once(server, dataset):
    post = server.admin.post
    assert post("/v1/admin/jobs", files={"dataset": dataset[:-100]}).status_code == 400
    assert post("/v1/admin/jobs", content=dataset).status_code == 422


@pytest.mark.parametrize("job_id", ["0" * 22, "..%5Creleases", "%00"])
def test_an_unknown_job_is_not_found(server, job_id):
    assert server.admin.get(f"/v1/admin/jobs/{job_id}").json()["code"] == "unknown_job"


def test_a_zip_of_good_parts_gives_an_anomaly_class_that_knows_its_channels(
    empty_registry, tmp_path
):
    (folder := tmp_path / "good").mkdir()
    for index in range(5):
        scene(index)[0].save(folder / f"{index}.png")
    fields = {"classes": "flaw", "channels": "green", "add": True}
    with Server(empty_registry) as server:
        sent = server.admin.post("/v1/admin/jobs", files={"good": zipped(folder)}, data=fields)
        job = reaches(server.admin, sent.json()["id"])
        assert job["state"] == "done", job
        [learned], [live] = (
            job["result"]["classes"],
            server.http.get("/v1/classes").json()["classes"],
        )
        kept = server.admin.get("/v1/admin/examples?class=flaw").json()
    assert (learned["head_kind"], learned["layer"], kept["negatives"]) == ("anomaly", "flaw", 5)
    assert live["card"]["channels"] == [{"number": 2, "name": "green"}]
