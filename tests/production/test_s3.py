"""The S3 store on SeaweedFS. Faults are put in between, through botocore's own hooks."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from everseg_core.errors import NotFoundError, ParameterError
from everseg_registry.errors import StorageError
from everseg_registry.examples.forgetting import forget
from everseg_registry.registry import Registry
from everseg_registry.stores import open_store, read
from tests.registry.test_examples import race_to_add
from tests.registry.test_stores import StoreContract


@pytest.fixture
def environment(running_stack, monkeypatch):
    running_stack.revive()
    for name, value in running_stack.environment("publisher").items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def store(environment):
    return open_store(f"s3://everseg/{uuid.uuid4().hex}/with spaces/")


class TestS3(StoreContract):
    pass


def test_a_listing_goes_past_its_first_page(store):
    keys = [f"many/{index:04}" for index in range(1005)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: store.overwrite(key, b""), keys))
    assert store.keys("many") == keys


def test_a_write_whose_reply_was_lost_is_known_for_its_own(store):
    statuses = []

    def lose_first_reply(response, **_):
        statuses.append(response[0].status_code)
        return 0 if len(statuses) == 1 else None  # seconds until the retry

    store._s3.meta.events.register_first("needs-retry.s3.PutObject", lose_first_reply)
    assert store.create("a", b"mine")
    assert statuses == [200, 412]
    assert read(store, "a") == b"mine"


def test_a_server_that_ignores_create_only_writes_is_refused(store):
    def drop_condition(params, **_):
        del params["headers"]["If-None-Match"]

    store._s3.meta.events.register("before-call.s3.PutObject", drop_condition)
    with pytest.raises(ParameterError, match="4 of 4 racing"):
        store.prepare()
    assert store.keys("tmp") == []


def test_an_absent_bucket_is_an_absent_registry(environment):
    with pytest.raises(NotFoundError, match="everseg init"):
        Registry.open("s3://absent/registry")


def test_a_wrong_key_is_not_taken_for_an_absent_registry(environment, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageError, match="SignatureDoesNotMatch"):
        Registry.open("s3://everseg/registry")


def test_examples_are_kept_and_forgotten_on_s3(stack):
    race_to_add(stack.registry())


def test_a_forgotten_photo_leaves_the_disk_at_the_stores_next_vacuum(stack):
    registry, photo = stack.registry(), os.urandom(4096)  # which it cannot compress

    def is_on_disk():
        files = (path for path in (stack.folder / "s3").rglob("*") if path.is_file())
        return any(photo in path.read_bytes() for path in files)

    registry.examples("private").add(photo, "a.jpg")
    assert any("S3 store" in place for place in forget(registry, "private").deleted.left)
    assert is_on_disk()
    # What its own timer does, with the threshold that it was started with.
    httpx.get(f"http://127.0.0.1:{stack.port('master')}/vol/vacuum", timeout=300).raise_for_status()
    assert not is_on_disk()
