"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everseg.cli.flags import flag
from everseg_cascade.networks.hardware import Device, Precision, RuntimeKind
from everseg_registry.learn_options import LearnOptions

RegistryOption = Annotated[
    str | None,
    Option(
        "--registry",
        envvar="EVERSEG_REGISTRY",
        help="A folder or s3://bucket/prefix. The default is in your data directory.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]
ReleaseOption = Annotated[
    str | None, Option("--release", help="Use this release or alias in place of the newest.")
]
IfReleaseOption = Annotated[
    int | None, Option("--if-release", help="Exit 2 unless this is still the newest release.")
]
DeviceOption = Annotated[
    Device, Option("--device", envvar="EVERSEG_DEVICE", help="auto uses CUDA if it works.")
]
PrecisionOption = Annotated[
    Precision,
    Option("--precision", envvar="EVERSEG_PRECISION", help="The backbone's numeric precision."),
]
RuntimeOption = Annotated[
    RuntimeKind,
    Option("--runtime", envvar="EVERSEG_RUNTIME", help="The inference runtime for the backbone."),
]
ThreadsOption = Annotated[
    int | None,
    Option(
        "--threads",
        envvar="EVERSEG_THREADS",
        min=1,
        help="CPU threads to use. The default is the CPU quota.",
    ),
]
DatasetArgument = Annotated[Path, Argument(help="A labelled folder, zip or annotation file.")]

# The options of `learn` that other commands take too.
ClassesOption = Annotated[list[str] | None, flag(LearnOptions, "classes")]
SplitOption = Annotated[str | None, flag(LearnOptions, "split")]
FormatOption = Annotated[str | None, flag(LearnOptions, "format")]
SkipBadOption = Annotated[bool, flag(LearnOptions, "skip_bad")]
MasksFromBoxesOption = Annotated[bool, flag(LearnOptions, "masks_from_boxes")]
LayerOption = Annotated[str | None, flag(LearnOptions, "layer")]
ReplaceOption = Annotated[bool, flag(LearnOptions, "replace")]
NoteOption = Annotated[str, flag(LearnOptions, "note")]
