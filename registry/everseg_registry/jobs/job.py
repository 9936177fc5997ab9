"""A training job, as the routes and the client report it."""

from datetime import datetime
from enum import StrEnum

from pydantic import ConfigDict

from everseg_core.base_model import ImmutableModel
from everseg_registry.jobs.uploads import LONE_DATASET, UploadRole
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import Inspection, Learning


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Job(ImmutableModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    state: JobState
    progress: float = 0
    """From 0 to 1."""
    release: int | None = None
    """The release that holds the new classes, once the job is done."""
    error: str | None = None
    code: str | None = None
    """The stable name of `error`."""
    result: Learning | None = None
    options: LearnOptions
    uploads: tuple[UploadRole, ...] = LONE_DATASET
    """The role of each uploaded zip."""
    inspect: bool = False
    """Whether the job only inspects its dataset, and learns nothing."""
    inspection: Inspection | None = None
    """The outcome of an `inspect` job, which has no `result`."""
    preview: bool = False
    """Whether the job is a dry run that keeps its class files, to be published later."""
    attempts: int = 0
    """How many times a worker has started it."""
    created: datetime
    updated: datetime

    @property
    def finished(self) -> bool:
        return self.state not in {JobState.QUEUED, JobState.RUNNING}


class JobList(ImmutableModel):
    jobs: list[Job]
    """Newest first."""
