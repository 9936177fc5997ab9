import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import boto3
import numpy as np
import pytest

from everseg.bulk import buckets, sources
from everseg.bulk.sources import list_sources, version_of
from everseg_core.errors import NotFoundError, UnavailableError, UnreadableError
from everseg_core.parallel import map_ahead
from tests.core.media.test_stacks import STACK
from tests.core.media.test_tiff import tiff
from tests.production.stack import Stack
from tests.support import CAT


def places(*paths):
    return ["/".join(source.parts) for source in list_sources(list(map(str, paths)))]


def test_a_folder_gives_its_images_and_nothing_else(tmp_path):
    for name in ("top/b.JPG", "top/a/c.png", "top/notes.txt", "top/._b.JPG", "top/__MACOSX/d.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "top/a/loop").symlink_to(tmp_path / "top")
    assert places(tmp_path / "top") == ["a/c.png", "b.JPG"]
    assert places(tmp_path / "top", CAT) == ["top/a/c.png", "top/b.JPG", "cat.jpg"]


def test_what_a_folder_passes_over_is_named(tmp_path, caplog):
    for name in ("a.jpg", "clip.MTS", "raw.cr2", "notes.txt", "old.mp4.overlay.mp4"):
        (tmp_path / name).touch()
    assert places(tmp_path) == ["a.jpg"]
    videos, others = caplog.messages
    assert "videos, which are read only if named" in videos and videos.endswith("clip.MTS'")
    assert others.endswith("raw.cr2'") and "notes" not in others


def test_a_folder_too_large_to_sort_is_listed_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_SORTED_ENTRIES", 3)
    names = [f"{index}.jpg" for index in range(10)]
    for name in names:
        (tmp_path / name).touch()
    assert sorted(places(tmp_path)) == names


def test_a_dead_link_is_an_image_that_fails(tmp_path):
    (tmp_path / "gone.jpg").symlink_to(tmp_path / "nowhere")
    [source] = list_sources([str(tmp_path)])
    with pytest.raises(UnreadableError, match="No such file"):
        source.photo()


def test_only_a_few_images_are_ever_in_flight():
    endless = count()
    assert list(islice(map_ahead(lambda n: n * n, endless, threads=3), 4)) == [0, 1, 4, 9]
    assert next(endless) <= 4 + 2 * 3


@pytest.fixture
def s3(monkeypatch):
    stack = Stack()
    try:
        stack.start("s3")
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in stack.environment("bulk").items():
            monkeypatch.setenv(name, value)
        buckets.client.cache_clear()
        yield boto3.Session().client("s3")
    finally:
        buckets.client.cache_clear()
        stack.__exit__()


def test_an_s3_prefix_is_read_past_its_first_page(s3):
    s3.create_bucket(Bucket="photos")
    s3.put_object(Bucket="photos", Key="pets/a cat+é.jpg", Body=CAT.read_bytes())
    many = [f"pets/many/{index:04}.jpg" for index in range(1001)]
    with ThreadPoolExecutor(8) as pool:
        keys = [*many, "pets/notes.txt", "pets-2/other.jpg"]
        list(pool.map(lambda key: s3.put_object(Bucket="photos", Key=key), keys))

    assert places("s3://photos/pets") == ["a cat+é.jpg", *(key[5:] for key in many)]
    [cat] = list_sources(["s3://photos/pets/a cat+é.jpg"])
    assert cat.photo().data == CAT.read_bytes() and version_of(cat.path) == cat.version
    s3.put_object(Bucket="photos", Key="stack.tif", Body=tiff(STACK))
    pages = [page.photo().decode_raw() for page in list_sources(["s3://photos/stack.tif"])]
    assert np.array_equal(pages, STACK)
    with pytest.raises(NotFoundError, match="s3://photos/pe: no such"):
        places("s3://photos/pe")
    s3.delete_object(Bucket="photos", Key="pets/a cat+é.jpg")
    assert version_of(cat.path) is None
    with pytest.raises(UnavailableError, match="NoSuchKey"):
        cat.photo()
