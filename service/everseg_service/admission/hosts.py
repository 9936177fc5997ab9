"""Checking `Host` and `Origin`, against DNS rebinding and cross-site requests.

A web page can send requests to its visitor's loopback address, which shows in `Origin`. It can read
the answers if it points its own name there, which shows in `Host`.
"""

import re
from collections.abc import Iterable, Mapping
from ipaddress import ip_address
from typing import NamedTuple

from everseg_core.errors import ParameterError

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::([0-9]{1,5}))?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Authority(NamedTuple):
    name: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Authority | None":
        match = _AUTHORITY.fullmatch(text.lower())
        return cls(match[1] or match[2], int(match[3]) if match[3] else None) if match else None


def allowed_hosts(given: Iterable[str]) -> tuple[Authority, ...]:
    """Parse `--allowed-host` values. Each may list several names, as a variable does."""
    names = [name for names in given for name in names.replace(",", " ").split()]
    for name in names:
        if Authority.parse(name) is None:
            raise ParameterError(
                f"--allowed-host must be a name such as seg.example.com, not {name!r}"
            )
    return tuple(filter(None, map(Authority.parse, names)))


def is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def _cannot_be_rebound(name: str) -> bool:
    """Whether the host is safe from DNS rebinding: an IP address, or a loopback name.

    Addresses must pass, since probes and scrapers call a pod by its address.
    """
    try:
        return not ip_address(name).is_unspecified
    except ValueError:
        return is_loopback(name)


def refusal(
    headers: Mapping[str, str], allowed: tuple[Authority, ...], checks_host: bool = True
) -> tuple[int, str] | None:
    """The status and message to refuse a request with, or None to accept it.

    `Origin` must match `Host` or an allowed name. Without `checks_host`, any `Host` is accepted,
    since a public server does not know its own names unless it is told.
    """
    given = headers.get("host", "localhost")  # Browsers always send it.
    host = Authority.parse(given)
    if checks_host and not (
        host and (_cannot_be_rebound(host.name) or any(one.name == host.name for one in allowed))
    ):
        advice = "if that is its name, start it with --allowed-host"
        return 421, f"this server does not answer to {given[:100]!r}; {advice}"
    if (origin := headers.get("origin")) is None:
        return None
    if not checks_host and headers.get("sec-fetch-site") == "same-origin":
        return None  # The browser vouches for it, behind a proxy that rewrites `Host`.
    scheme, _, rest = origin.partition("://")
    page = Authority.parse(rest)
    ports = {None, page and (page.port or _DEFAULT_PORTS.get(scheme))}
    if not (page and (page == host or any(n == page.name and p in ports for n, p in allowed))):
        advice = "if that is a proxy's address, start it with --allowed-host"
        return 403, f"this server does not answer pages of {origin[:100]!r}; {advice}"
    return None
