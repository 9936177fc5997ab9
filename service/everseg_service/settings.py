"""How a server is set up."""

from dataclasses import dataclass, field, replace
from typing import Self

from everseg_cascade.heads.cache import DEFAULT_HEAD_CACHE_BYTES
from everseg_cascade.networks.hardware import Hardware, available_cpus
from everseg_core.media.photo import DEFAULT_LIMITS, Limits
from everseg_service.admission.hosts import Authority


@dataclass(frozen=True)
class Settings:
    registry: str
    admin_token: str = field(repr=False)
    hardware: Hardware = field(default_factory=Hardware)
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    """Without any, inference is open to all."""
    allowed_hosts: tuple[Authority, ...] = ()
    """With any, or on loopback, only these and loopback's names are answered."""
    collect: int = 0
    """Doubtful photos of a class that may wait for Review."""
    redis: str | None = field(default=None, repr=False)
    follow: str | None = None
    """An alias to serve, in place of the newest release."""
    poll_seconds: float = 0.5
    limits: Limits = DEFAULT_LIMITS
    max_tiles: int = 1000
    """Of one image, for pixel heads: 73 megapixels at the highest zoom."""
    max_dataset_bytes: int = 2 * 2**30
    head_cache_bytes: int = DEFAULT_HEAD_CACHE_BYTES
    upload_memory_bytes: int = 256 * 2**20
    """For the bodies of all requests together."""
    max_queue: int = 32
    deadline_seconds: float = 30
    """How long a request may wait for its turn, and how long its upload may stall."""
    label_studio_url: str | None = None
    label_studio_token: str | None = field(default=None, repr=False)

    def shared_among(self, workers: int) -> Self:
        """One worker's settings, with its share of the threads and of the memory."""
        threads = max((self.hardware.threads or available_cpus()) // workers, 1)
        return replace(
            self,
            hardware=replace(self.hardware, threads=threads),
            head_cache_bytes=self.head_cache_bytes // workers,
            upload_memory_bytes=self.upload_memory_bytes // workers,
        )
