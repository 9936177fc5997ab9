"""What an answer says besides its masks, as headers, for formats that have no room for it."""

from collections.abc import Sequence
from urllib.parse import quote

from everseg_core.answers import MaskAnswer
from everseg_core.media.photo import Photo

_MAX_NAMES = 10
_MAX_BYTES = 1000
"""Of one header. Proxies refuse a head of a few kilobytes, and one name can take over two."""


def answer_headers(answer: MaskAnswer, photo: Photo) -> dict[str, str]:
    """A header that has nothing to say is left out."""
    values = {
        "Everseg-Truncated": _listed(answer.truncated),
        "Everseg-Unchecked": _listed(answer.unchecked),
        "Everseg-Other-Channels": _listed(list(answer.other_channels)),
        "Everseg-Pages": str(pages) if (pages := photo.pages) > 1 else "",
    }
    return {name: value for name, value in values.items() if value}


def _listed(names: Sequence[str]) -> str:
    """Percent-encoded, with commas. `+N` stands for the rest, and no encoded name has a `+`."""
    shown = [quote(name, safe="") for name in names[:_MAX_NAMES]]
    while len(",".join(shown)) > _MAX_BYTES:
        shown.pop()
    rest = len(names) - len(shown)
    return ",".join([*shown, f"+{rest}"] if rest else shown)
