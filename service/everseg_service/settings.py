"""How a server is set up. `serve` takes these fields as its flags and variables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

from pydantic import Field, field_validator

from everseg_cascade.heads.cache import DEFAULT_HEAD_CACHE_BYTES
from everseg_cascade.networks.hardware import Hardware, available_cpus
from everseg_cascade.workload import MAX_TILES
from everseg_core.errors import ParameterError
from everseg_core.media.limits import Limits
from everseg_core.options import Arguments
from everseg_service.admission.hosts import Authority, allowed_hosts

_MIB = 2**20


class Settings(Arguments):
    registry: str
    hardware: Hardware = Hardware()
    shared_by: int = 1
    """The number of worker processes, which divide the limits on memory between them."""

    admin_token: str = Field(default="", repr=False)
    """The token for the admin routes. By default, a random one is made and printed."""
    api_keys: tuple[str, ...] = Field(default=(), repr=False)
    """Require one of these keys for inference. Without any, inference is open to all."""
    allowed_hosts: tuple[Authority, ...] = ()
    """Answer only to this host name, to loopback names and to IP addresses."""
    collect: int = Field(default=0, ge=0, le=10_000)
    """Keep up to this many doubtful photos of each class, for Review."""
    follow: str | None = None
    """Serve this alias, in place of the newest release."""
    redis: str | None = Field(default=None, repr=False)
    """A redis:// URL, to be notified of changes at once."""
    poll: float = Field(default=0.5, ge=0.01, le=86400)
    """Seconds between polls of the registry."""
    max_queue: int = Field(default=32, ge=0)
    """Requests that may wait; more get 503."""
    deadline: float = Field(default=30, ge=0.01, le=3600)
    """Seconds that a request may wait in the queue, or that its upload may stall."""
    max_image_mb: int = Field(default=Limits.max_bytes // _MIB, ge=1)
    """The largest image file, in MiB."""
    max_megapixels: int = Field(default=Limits.max_pixels // 10**6, ge=1)
    """The largest image, in megapixels."""
    max_tiles: int = Field(default=1000, ge=1, le=MAX_TILES)
    """The most tiles that pixel heads run on one image."""
    max_dataset_mb: int = Field(default=2048, ge=1, le=5120)
    """The largest zip for a job, in MiB."""
    upload_memory_mb: int = Field(default=256, ge=1)
    """Memory for all request bodies together, in MiB."""
    head_cache_mb: int = Field(default=DEFAULT_HEAD_CACHE_BYTES // _MIB, ge=1)
    """Memory for class heads, in MiB."""
    label_studio_url: str | None = None
    """The one host to fetch task images from."""
    label_studio_token: str | None = Field(default=None, repr=False)
    """An access token for Label Studio."""

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, given: Sequence[str]) -> list[str]:
        keys = [key for keys in given for key in keys.replace(",", " ").split()]
        if given and not keys:
            raise ParameterError("--api-key is empty; leave it out to serve without keys")
        return keys

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _parse_hosts(cls, given: Sequence[str]) -> tuple[Authority, ...]:
        return allowed_hosts(given)

    @field_validator("follow")
    @classmethod
    def _empty_is_none(cls, alias: str | None) -> str | None:
        return alias or None

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.max_image_mb * _MIB, self.max_megapixels * 10**6)

    @property
    def max_dataset_bytes(self) -> int:
        return self.max_dataset_mb * _MIB

    @property
    def upload_memory_bytes(self) -> int:
        return self.upload_memory_mb * _MIB // self.shared_by

    @property
    def head_cache_bytes(self) -> int:
        return self.head_cache_mb * _MIB // self.shared_by

    def shared_among(self, workers: int) -> Self:
        """One worker's settings, with its share of the threads and of the memory."""
        threads = max((self.hardware.threads or available_cpus()) // workers, 1)
        hardware = replace(self.hardware, threads=threads)
        return self.model_copy(update={"hardware": hardware, "shared_by": workers})
