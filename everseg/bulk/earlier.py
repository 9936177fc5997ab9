"""The still-valid results of earlier runs, for files that this run has not seen."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, groupby

from everseg.bulk.folder import OutputFolder, State
from everseg.bulk.ledger import Ledger
from everseg.bulk.segmenter import BulkResult, BulkTask
from everseg.bulk.sources import Source, is_same_version, version_of
from everseg.bulk.tracking import tracked
from everseg_core.errors import ConflictError, Error
from everseg_core.parallel import map_ahead

_THREADS = 16
"""Versions are checked in parallel, since each object in S3 takes a request."""

logger = logging.getLogger(__name__)


def earlier_results(folder: OutputFolder, ledger: Ledger) -> Iterator[BulkResult]:
    """Yield the earlier results at the end of a run. A video is re-tracked with its old lines."""
    _remove_outdated(folder, ledger)
    version_now = lru_cache(_THREADS)(version_of)
    rows = map_ahead(lambda row: (*row, version_now(row[0].path)), ledger.earlier(), _THREADS)
    for path, own in groupby(rows, lambda row: row[0].path):
        first = source, _, now = next(own)
        if now is None and not (source.frame or "://" in path):
            continue  # The photo was deleted.
        if error := _fault(source, now, ledger):
            logger.warning("%r is left out of the listings: %s", source.file, error)
            whole = replace(source, index=None, frame=None, page=None)
            yield BulkResult(BulkTask(whole), error=error, is_earlier=True)
            continue
        outcomes = (
            BulkResult(BulkTask(one, known), known, is_earlier=True)
            for one, known, _ in chain([first], own)
        )
        yield from tracked(outcomes, ledger.lines_of(path))


def _fault(source: Source, version_now: str | None, ledger: Ledger) -> Error | None:
    if version_now is not None and not is_same_version(source.version, version_now):
        cause = "the file has changed since it was answered; give it as an input to answer it again"
        return ConflictError(cause, code="file_changed")
    if ledger.is_unfinished(source.path):
        cause = "an earlier run stopped before the file's end; give it as an input to continue"
        return ConflictError(cause, code="file_unfinished")
    return None


def _remove_outdated(folder: OutputFolder, ledger: Ledger) -> None:
    for stem in ledger.drop_outdated():
        names = folder.names_of(stem)
        if all(folder.state(name) is State.OURS for name in names):
            for name in names:
                folder.remove(name)
