"""An answer's warnings as HTTP headers, for formats that hold only masks."""

from collections.abc import Sequence
from urllib.parse import quote

from everseg_core.answers import MaskAnswer
from everseg_core.media.photo import Photo

_MAX_NAMES = 10
_MAX_BYTES = 1000
"""The limit for one header. Proxies refuse a few kilobytes, and one name can take over two."""


def answer_headers(answer: MaskAnswer, photo: Photo) -> dict[str, str]:
    """Build the `Everseg-*` headers, leaving out the empty ones."""
    values = {
        "Everseg-Truncated": _listed(answer.truncated),
        "Everseg-Unchecked": _listed(answer.unchecked),
        "Everseg-Other-Channels": _listed(list(answer.other_channels)),
        "Everseg-Pages": str(pages) if (pages := photo.pages) > 1 else "",
    }
    return {name: value for name, value in values.items() if value}


def _listed(names: Sequence[str]) -> str:
    """Join percent-encoded names with commas. A final `+N` counts those left out."""
    shown = [quote(name, safe="") for name in names[:_MAX_NAMES]]
    while len(",".join(shown)) > _MAX_BYTES:
        shown.pop()
    rest = len(names) - len(shown)
    return ",".join([*shown, f"+{rest}"] if rest else shown)
