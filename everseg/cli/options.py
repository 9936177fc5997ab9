"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everseg_cascade.networks.hardware import Device, Precision, RuntimeKind


class Detail(StrEnum):
    LOW = "low"
    STANDARD = "standard"
    HIGH = "high"


RegistryOption = Annotated[
    str | None,
    Option(
        "--registry",
        envvar="EVERSEG_REGISTRY",
        help="A folder or s3://bucket/prefix. The default is in your data directory.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]
NoteOption = Annotated[str, Option("--note", help="Why; kept with the release.")]
ReleaseOption = Annotated[
    str | None, Option("--release", help="Use this release or alias in place of the newest.")
]
IfReleaseOption = Annotated[
    int | None, Option("--if-release", help="Exit 2 unless this is still the newest release.")
]
MinConfidenceOption = Annotated[
    float | None,
    Option("--min-confidence", help="A class is present above this, in place of its own setting."),
]
LayerOption = Annotated[
    str | None, Option("--layer", help="Classes compete for pixels only within a layer.")
]
ReplaceOption = Annotated[
    bool, Option("--replace", help="Publish the next version of a class that exists.")
]
DeviceOption = Annotated[
    Device, Option("--device", envvar="EVERSEG_DEVICE", help="auto takes CUDA where it works.")
]
PrecisionOption = Annotated[
    Precision, Option("--precision", envvar="EVERSEG_PRECISION", help="Of the backbone.")
]
RuntimeOption = Annotated[
    RuntimeKind, Option("--runtime", envvar="EVERSEG_RUNTIME", help="What runs the backbone.")
]
ThreadsOption = Annotated[
    int | None,
    Option("--threads", envvar="EVERSEG_THREADS", min=1, help="The default is the CPU quota."),
]
DetailOption = Annotated[
    Detail, Option("--detail", help="high is for small and thin things; low for speed.")
]
ServedDetailOption = Annotated[
    Detail | None,
    Option("--detail", help="For every class. By default high for those learned at it."),
]
ScaleOption = Annotated[
    float | None,
    Option(
        "--scale", help="For pixel heads: things are so many times as large as in the examples."
    ),
]
ChannelsOption = Annotated[
    str | None,
    Option(
        "--channels", metavar="A[,B[,C]]", help="Those to look at, by number from 1 or by name."
    ),
]
ValueRangeOption = Annotated[
    str | None, Option("--value-range", metavar="LOW,HIGH", help="A deep image's black and white.")
]
RefineOption = Annotated[bool, Option("--refine", help="Give masks real edges.")]
FormatOption = Annotated[
    str | None,
    Option("--format", help="Read the dataset as this format: coco, yolo, masks, class-folders..."),
]
MasksFromBoxesOption = Annotated[
    bool, Option("--masks-from-boxes", help="Let the refiner turn each box into a mask.")
]
DatasetArgument = Annotated[Path, Argument(help="A labelled folder, zip or annotation file.")]
ClassesOption = Annotated[
    list[str] | None, Option("--class", help="Only this class; repeatable. It names binary masks.")
]
SplitOption = Annotated[str | None, Option("--split", help="Such as train or val.")]
SkipBadOption = Annotated[bool, Option("--skip-bad", help="Go on without the faulty files.")]
