"""`everseg export`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everseg._export import exported
from everseg._files import check_writable, writing
from everseg._locations import locate
from everseg.cli.flags import flag
from everseg.cli.options import JsonOption, PrecisionOption, RegistryOption, ReleaseOption
from everseg.cli.output import print_json, say
from everseg_cascade.networks.hardware import Precision
from everseg_core.errors import ParameterError
from everseg_core.names import file_stem
from everseg_core.options import Options
from everseg_registry.blobs import digest_of
from everseg_registry.registry import Registry


class ExportFormat(StrEnum):
    CLASS = "everseg"
    ONNX = "onnx"


def export(
    names: Annotated[
        list[str] | None,
        Argument(help="The class to export. For ONNX, any number; none means all."),
    ] = None,
    registry: RegistryOption = None,
    out: Annotated[Path, Option(help="The file's name, or a folder.")] = Path(),
    kind: Annotated[
        ExportFormat,
        Option("--format", help="A class file, or a model that ONNX Runtime runs alone."),
    ] = ExportFormat.CLASS,
    without_router: Annotated[
        bool, Option("--without-router", help="Always run the heads, as suits a fixed camera.")
    ] = False,
    scale: Annotated[
        float | None,
        flag(Options, "scale", help="For pixel heads: objects' size relative to the examples'."),
    ] = None,
    precision: PrecisionOption = Precision.AUTO,
    release: ReleaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a class's file, or a whole model as one ONNX file."""
    opened = Registry.open(locate(registry))
    chosen, names = opened.release(release), names or []
    name = chosen.find(names[0]).name if len(names) == 1 else f"release-{chosen.number}"
    path = _path(out, name, f".{kind}")
    if kind is ExportFormat.ONNX:
        check_writable(path)
    data = exported(opened, chosen, names, kind, precision, without_router, scale)
    report = {"name": name, "file": path, "digest": digest_of(data), "release": chosen.number}
    with writing(path) as draft:
        draft.write_bytes(data)
    print_json(report) if as_json else say(str(path))


def _path(out: Path, name: str, suffix: str) -> Path:
    if out.suffix not in {suffix, ""} and out.suffix[1:2].isalpha() and not out.is_dir():
        raise ParameterError(
            f"--format {suffix[1:]} writes a {suffix} file, not {out.suffix}; "
            "give another --format, such a name, or a folder that exists"
        )
    return out if out.suffix == suffix else out / (file_stem(name) + suffix)
