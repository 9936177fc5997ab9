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
    """The one that holds the new classes, once the job is done."""
    error: str | None = None
    code: str | None = None
    """The stable name of `error`."""
    result: Learning | None = None
    options: LearnOptions
    uploads: tuple[UploadRole, ...] = LONE_DATASET
    """What each zip that came with it holds."""
    inspect: bool = False
    """It only reads its dataset, and says what that holds."""
    inspection: Inspection | None = None
    """What it found. Such a job has no `result`."""
    preview: bool = False
    """A dry run whose class files wait, so that they can be published as they are."""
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
