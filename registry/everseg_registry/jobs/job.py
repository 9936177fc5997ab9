"""A training job, as the routes and the client report it."""

from datetime import datetime
from enum import StrEnum

from pydantic import ConfigDict, Field

from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.card import Name
from everseg_registry.learn_report import Learning
from everseg_registry.release import MAX_NOTE_LENGTH


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class JobOptions(ImmutableModel):
    """The options of `everseg learn` that go with an upload."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    classes: tuple[Name, ...] = ()
    """Learn only these; by default, all. They also name binary masks."""
    layer: Name | None = None
    replace: bool = False
    """Publish the next version of a class that exists."""
    note: str = Field(default="", max_length=MAX_NOTE_LENGTH)
    """Why; kept with the release."""
    split: Name | None = None
    max_images: int | None = Field(default=None, ge=1)
    skip_bad: bool = False
    """Go on without the faulty files."""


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
    options: JobOptions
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
