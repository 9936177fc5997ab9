"""A registry on S3. boto3 finds the endpoint and the credentials, as it does for any program."""

import base64
import hashlib
import io
import random
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from everseg_core.errors import ParameterError
from everseg_registry.errors import StorageError
from everseg_registry.local_cache import cache_folder
from everseg_registry.stores.folder import FolderStore

_CONFIG = Config(
    connect_timeout=2,
    read_timeout=15,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=32,
    # Not every S3 server reads trailing checksums, and blobs carry their own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_LARGE_BYTES = 2**20
_SLOW_UPLOAD_CONFIG = Config(connect_timeout=60, read_timeout=60)
"""Timeouts for large uploads: urllib3 also applies the connect timeout to pauses in sending."""
_NOT_FOUND_CODES = frozenset(["404", "NoSuchKey", "NoSuchBucket"])
_RACES = 3
_RACERS = 4


def s3_client(*, patient: bool = False) -> Any:
    return boto3.Session().client(
        "s3", config=_CONFIG.merge(_SLOW_UPLOAD_CONFIG) if patient else _CONFIG
    )


def split_url(url: str) -> tuple[str, str]:
    """The bucket and the key of `s3://bucket/key`."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


@contextmanager
def reaching(lead: str, absent: str | None = None) -> Iterator[None]:
    """Turn boto errors into `StorageError`, or a 404 into `FileNotFoundError(absent)` if given."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        if (
            absent is not None
            and isinstance(error, ClientError)
            and _code(error) in _NOT_FOUND_CODES
        ):
            raise FileNotFoundError(absent) from error
        raise StorageError(f"{lead}{error}") from error


class S3Store:
    def __init__(self, location: str) -> None:
        self.location = location
        self._bucket, prefix = split_url(location)
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        if not self._bucket:
            raise ParameterError(f"{location} names no bucket; write s3://bucket/prefix")
        try:
            self._s3, self._patient_s3 = s3_client(), s3_client(patient=True)
        except (BotoCoreError, ValueError) as error:
            raise ParameterError(f"{location}: {error}") from error
        place = f"{self._s3.meta.endpoint_url}/{self._bucket}/{self._prefix}"
        name = hashlib.sha256(place.encode()).hexdigest()[:16]
        self.local = FolderStore(cache_folder() / "mirrors" / name, is_cache=True)

    def prepare(self) -> None:
        """Create the bucket, and test `If-None-Match`, which some servers ignore in a race."""
        self._make_bucket()
        for _ in range(_RACES):
            key = f"tmp/{uuid.uuid4().hex}.race"
            with ThreadPoolExecutor(_RACERS) as pool:
                winners = sum(pool.map(self.create, [key] * _RACERS, [b"race"] * _RACERS))
            self.delete(key)
            if winners != 1:
                raise ParameterError(
                    f"{self.location} cannot hold a registry: {winners} of {_RACERS} racing "
                    "create-only writes (If-None-Match) succeeded, where exactly one must",
                    code="unsafe_store",
                )

    def create(self, key: str, content: bytes | BinaryIO) -> bool:
        # A retry after a lost reply collides with its own first attempt. The mark identifies our
        # write.
        mark = {"writer": uuid.uuid4().hex}
        with self._reaching():
            while True:
                try:
                    self._put(key, content, IfNoneMatch="*", Metadata=mark)
                    return True
                except ClientError as error:
                    if _code(error) not in {"PreconditionFailed", "ConditionalRequestConflict"}:
                        raise
                if (stored := self._head(key)) is not None:
                    return mark["writer"] in stored["Metadata"].values()
                time.sleep(random.uniform(0.05, 0.2))  # the rival's write is still under way

    def exists(self, key: str) -> bool:
        with self._reaching():
            return self._head(key) is not None

    def version(self, key: str) -> str | None:
        with self._reaching():
            stored = self._head(key)
        return None if stored is None else f"{stored['ETag']}/{stored['LastModified']}"

    def keys(self, folder: str) -> list[str]:
        pages = self._s3.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/"
        )
        try:
            with self._reaching(absent=folder):
                keys = [item["Key"] for page in pages for item in page.get("Contents", ())]
        except FileNotFoundError:
            return []
        return sorted(key.removeprefix(self._prefix) for key in keys if not key.endswith("/"))

    def read_into(self, key: str, file: BinaryIO) -> None:
        with self._reaching(absent=key):
            file.writelines(self._s3.get_object(**self._at(key))["Body"].iter_chunks(2**20))

    def overwrite(self, key: str, content: bytes) -> None:
        with self._reaching():
            self._put(key, content)

    def _put(self, key: str, content: bytes | BinaryIO, **options: object) -> None:
        """Upload with an MD5 checksum, which a bucket with Object Lock requires."""
        body = io.BytesIO(content) if isinstance(content, bytes) else content
        body.seek(0)
        md5 = hashlib.md5(usedforsecurity=False)
        while chunk := body.read(_LARGE_BYTES):
            md5.update(chunk)
        client = self._patient_s3 if body.tell() > _LARGE_BYTES else self._s3
        body.seek(0)
        checksum = base64.b64encode(md5.digest()).decode()
        client.put_object(**self._at(key), Body=body, ContentMD5=checksum, **options)

    def delete(self, key: str) -> None:
        with self._reaching():
            self._s3.delete_object(**self._at(key))

    def _make_bucket(self) -> None:
        with self._reaching():
            try:
                self._s3.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
            except ClientError as error:
                if _code(error) != "NoSuchBucket":
                    raise
                region = self._s3.meta.region_name
                elsewhere = {"CreateBucketConfiguration": {"LocationConstraint": region}}
                self._s3.create_bucket(
                    Bucket=self._bucket, **({} if region == "us-east-1" else elsewhere)
                )

    def _head(self, key: str) -> Any:
        try:
            return self._s3.head_object(**self._at(key))
        except ClientError as error:
            if _code(error) in _NOT_FOUND_CODES:
                return None
            raise

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _reaching(self, absent: str | None = None) -> AbstractContextManager[None]:
        return reaching(f"{self.location}: ", absent)


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))
