"""What every store must do. tests/production/test_s3.py holds S3 to the same."""

import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from everseg_core.errors import ParameterError
from everseg_registry.errors import StorageError
from everseg_registry.stores import open_store, read


class StoreContract:
    def test_a_key_is_created_once_even_with_the_same_bytes(self, store):
        assert not store.exists("a/b")
        assert store.create("a/b", b"first")
        assert not store.create("a/b", b"second")
        assert not store.create("a/b", b"first")
        assert store.exists("a/b")
        assert read(store, "a/b") == b"first"

    def test_a_file_is_stored_whole_wherever_it_stands(self, store):
        content = os.urandom(5 * 2**20)
        file = io.BytesIO(content)
        file.seek(100)
        assert store.create("large", file)
        assert read(store, "large") == content

    def test_an_absent_key_is_not_found(self, store):
        with pytest.raises(FileNotFoundError):
            read(store, "a/absent")
        assert store.keys("a") == []

    def test_keys_are_those_of_one_folder_in_order(self, store):
        for key in ("a/2", "a/1/x", "ab/1", "b/1"):
            store.create(key, b"x")
        assert store.keys("a") == ["a/1/x", "a/2"]

    def test_overwriting_and_deleting(self, store):
        store.overwrite("a/pulse", b"1")
        store.overwrite("a/pulse", b"2")
        assert read(store, "a/pulse") == b"2"
        store.delete("a/pulse")
        store.delete("a/pulse")
        assert not store.exists("a/pulse")

    def test_of_eight_racing_writers_one_wins(self, store):
        start = threading.Barrier(8)

        def write(index):
            start.wait()
            return store.create("race", b"%d" % index)

        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(write, range(8)))
        assert sum(won) == 1
        assert read(store, "race") == b"%d" % won.index(True)


class TestFolder(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        (store := open_store(tmp_path / "store")).prepare()
        return store

    def test_only_stale_drafts_are_swept(self, store):
        store.create("a", b"x")
        stale, fresh = store.path("tmp/stale.draft"), store.path("tmp/fresh.draft")
        stale.touch()
        fresh.touch()
        os.utime(stale, (0, 0))
        store.sweep()
        assert store.keys("tmp") == ["tmp/fresh.draft"]

    def test_a_failed_write_is_not_taken_for_a_lost_race(self, store):
        store.create("a", b"a file, where a folder is needed")
        with pytest.raises(StorageError, match="cannot write"):
            store.create("a/b", b"x")


@pytest.mark.parametrize("location", ["gs://bucket/registry", "s3://"])
def test_a_location_that_is_neither_is_refused(location):
    with pytest.raises(ParameterError, match="s3://bucket/prefix"):
        open_store(location)
