"""Things done to a running stack. The tests run them short, and benchmarks/resilience.py long."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from everseg_registry.registry import Addition
from everseg_registry.verify import verify
from tests.production.traffic import Repeating, audit, traffic
from tests.support import eventually
from tests.support.classes import renamed, unrelated
from tests.support.jobs import reaches, submit

_SERIALS = itertools.count()


def new_class():
    """A name and a class file that no registry has seen."""
    serial = next(_SERIALS)
    return f"thing {serial}", unrelated(f"thing {serial}", serial)


def live_releases(stack):
    return [client.get("/readyz").json()["release"] for client in stack.replicas.values()]


def live_names(client):
    return {entry["name"] for entry in client.get("/v1/classes").json()["classes"]}


def seconds_until_live(stack):
    """From a third party's publish returning until both replicas serve it."""
    number = stack.registry().register([Addition(new_class()[1])]).release.number
    start = time.perf_counter()
    eventually(lambda: min(live_releases(stack)) >= number)
    return time.perf_counter() - start


def churn(stack, seed=0):
    """Register, remove and roll back through the proxy, yielding after each operation.

    Half of the new classes are the cat's twins, so that releases differ in what they answer.
    """
    rng = random.Random(seed)
    history = [stack.registry().latest()]
    while True:
        classes = stack.admin.get("/v1/classes", params={"release": history[-1]}).json()["classes"]
        added = [entry["id"] for entry in classes if entry["name"].startswith("thing")]
        operation = rng.choice(["register", "remove", "rollback"])
        if operation == "rollback":
            answer = stack.admin.post("/v1/admin/rollback", json={"release": rng.choice(history)})
        elif added and (operation == "remove" or len(added) >= 10):
            answer = stack.admin.delete(f"/v1/admin/classes/{rng.choice(added)}")
        else:
            name, file = new_class()
            file = rng.choice([file, renamed("cat", name)])
            answer = stack.admin.post("/v1/admin/classes", content=file)
        assert answer.is_success, answer.text
        history.append(answer.json()["release"])
        yield


def race(stack, publishers, each):
    """Publishers with nothing in common but S3 start together, and register their own classes."""
    registries = [stack.registry(f"racer-{index}") for index in range(publishers)]
    classes = [[new_class() for _ in range(each)] for _ in registries]
    start = threading.Barrier(publishers)

    def publish(registry, own):
        start.wait()
        return [registry.register([Addition(file)]).release.number for _, file in own]

    before = registries[0].latest()
    with ThreadPoolExecutor(publishers) as pool:
        numbers = list(itertools.chain(*pool.map(publish, registries, classes)))
    live = stack.registry().release()
    names = {name for name, _ in itertools.chain(*classes)}
    return {
        "acknowledged": len(numbers),
        "lost": len(names - {entry.name for entry in live.classes}),
        "consecutive": sorted(numbers) == list(range(before + 1, live.number + 1)),
        "distinct_ids": len({entry.id for entry in live.classes}) == len(live.classes),
    }


def kill_while_publishing(stack, victim, meanwhile=lambda: None):
    """SIGKILL one service while classes are being registered back to back, and start it again."""

    def register():
        name, file = new_class()
        status = stack.admin.post("/v1/admin/classes", content=file).status_code
        time.sleep(0 if status == 201 else 0.5)
        return name, status

    def acknowledged():
        return {name for name, status in list(writer.results) if status == 201}

    with traffic(stack, clients=1, pause=0.5) as readers:
        with Repeating(register, threads=2) as writer:
            eventually(lambda: len(acknowledged()) >= 2, 300)
            stack.kill(victim)
            tried = len(writer.results)
            eventually(lambda: len(writer.results) >= tried + 4, 300)
            if victim == "s3":
                meanwhile()
                stack.start(victim)
            start, before = time.perf_counter(), len(acknowledged())
            eventually(lambda: len(acknowledged()) > before, 300)
            recovery = time.perf_counter() - start
        stack.revive()
        latest = stack.registry().latest()
        eventually(lambda: min(live_releases(stack)) == latest)
    return {
        "acknowledged": len(acknowledged()),
        "refused": sorted({status for _, status in writer.results} - {201}),
        "lost": sum(len(acknowledged() - live_names(c)) for c in stack.replicas.values()),
        "faults": verify(stack.registry()).faults,
        "seconds_to_next_write": round(recovery, 1),
        **audit(stack, readers.results),
    }


def kill_while_training(stack, dataset, **fields):
    """SIGKILL the worker once it runs a job, and start another."""
    job_id = submit(stack.admin, dataset, **fields)
    assert reaches(stack.admin, job_id, "running")["state"] == "running"
    stack.kill("worker")
    stack.start("worker")
    job = reaches(stack.admin, job_id)
    releases = stack.admin.get("/v1/releases", params={"last": 10}).json()["releases"]
    return job, [release["release"] for release in releases if release["job"] == job_id]
