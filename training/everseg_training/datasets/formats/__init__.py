"""One module a format. Its `read` gives None when the files are not in that format."""

from everseg_cascade.errors import UnreadableError
from everseg_training.datasets.formats import voc, yolo
from everseg_training.datasets.source import Draft, Source

_READERS = (voc.read, yolo.read)


def read(source: Source) -> Draft:
    for reader in _READERS:
        if (draft := reader(source)) is not None:
            return draft
    raise UnreadableError("no labels in a known format were found")
