"""What a worker and the process that trains one job pass each other, through a scratch folder."""

from datetime import datetime
from pathlib import Path

from everseg_cascade.networks.hardware import Hardware
from everseg_core.base_model import ImmutableModel
from everseg_registry.jobs.uploads import UploadRole
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import Inspection
from everseg_registry.pending import PendingRelease

TASK = "task.json"
DATASET = "dataset.zip"
PROGRESS = "progress"
OUTCOME = "outcome.json"


class TrainingRequest(ImmutableModel):
    registry: str
    options: LearnOptions
    hardware: Hardware

    uploads: tuple[UploadRole, ...]

    inspect: bool
    started: datetime


class TrainingResult(ImmutableModel):
    """A job's outcome: `trained`, with files in the scratch folder; `inspection`; or an error."""

    trained: PendingRelease | None = None
    inspection: Inspection | None = None
    error: str | None = None
    code: str | None = None


def write_progress(scratch: Path, share: float) -> None:
    """Append the percentage as a byte, since Windows cannot replace a file that is being read."""
    with (scratch / PROGRESS).open("ab") as file:
        file.write(bytes([round(100 * share)]))


def read_progress(scratch: Path) -> float:
    try:
        return max((scratch / PROGRESS).read_bytes(), default=0) / 100
    except FileNotFoundError:
        return 0
