"""How a server is set up."""

from dataclasses import dataclass, field

from everseg_cascade.hardware import Hardware
from everseg_cascade.heads.cache import DEFAULT_HEAD_CACHE_BYTES
from everseg_cascade.images import DEFAULT_LIMITS, Limits


@dataclass(frozen=True)
class Settings:
    registry: str
    admin_token: str = field(repr=False)
    hardware: Hardware = field(default_factory=Hardware)
    limits: Limits = DEFAULT_LIMITS
    poll_seconds: float = 0.5
    head_cache_bytes: int = DEFAULT_HEAD_CACHE_BYTES
    max_queue: int = 32
