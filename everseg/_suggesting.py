"""`suggest` over files, in this process or through a server."""

import logging
from collections.abc import Callable, Collection

from everseg._locations import Paths, listed_paths
from everseg.bulk.sources import Source, list_sources
from everseg_cascade.classes.suggesting import Appraisal, Suggestions, suggest
from everseg_cascade.errors import TooLargeError, UnreadableError, UnsupportedError
from everseg_cascade.images.photo import Photo
from everseg_cascade.parallel import map_ahead
from everseg_registry.blobs import digest_of

logger = logging.getLogger(__name__)


def suggest_among(
    paths: Paths,
    appraise: Callable[[Photo], Appraisal],
    known: Collection[str],
    top: int,
    threads: int,
) -> Suggestions:
    """`known` are the digests of the class's examples. A photo that cannot be read is named."""

    def appraised(source: Source) -> tuple[str, Appraisal] | None:
        try:
            photo = source.photo()
            return None if digest_of(photo.data) in known else (source.name, appraise(photo))
        except (UnreadableError, UnsupportedError, TooLargeError) as error:
            logger.warning("%s was left out: %s", source.name, error)
            return None

    sources = list_sources(listed_paths(paths))
    return suggest(filter(None, map_ahead(appraised, sources, threads)), top)
