"""`everseg examples` and `everseg suggest`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import everseg
from everseg._locations import locate
from everseg.cli.flags import flags_of
from everseg.cli.options import (
    DeviceOption,
    IfReleaseOption,
    JsonOption,
    PrecisionOption,
    RegistryOption,
    ReleaseOption,
)
from everseg.cli.output import print_json, print_table, say
from everseg.cli.registry import NameArgument
from everseg_cascade.networks.hardware import Device, Precision
from everseg_core.options import Options, Reading
from everseg_registry.registry import Registry


def examples(
    name: NameArgument,
    registry: RegistryOption = None,
    out: Annotated[
        Path | None, Option(help="Export the examples to this new folder, as COCO.")
    ] = None,
    forget: Annotated[
        bool, Option("--forget", help="Delete the examples from the registry. The class stays.")
    ] = False,
    batch: Annotated[int | None, Option(help="Export or delete only this batch.")] = None,
    restore: Annotated[
        int | None, Option(metavar="BATCH", help="Put a set-aside batch back in use.")
    ] = None,
    if_release: IfReleaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count, export, restore or delete the examples that are kept for a class."""
    from everseg._examples import examples_in
    from everseg_datasets.report import listing

    opened = Registry.open(locate(registry))
    opened.release().require_newest(if_release)
    listed = examples_in(opened, name, out, forget, batch, restore)
    if as_json:
        print_json(listed)
        return
    if out is not None:
        say(f"Wrote {out}")
    if deleted := listed.deleted:
        say(f"Deleted {deleted.photos} of its photos from the registry.")
        for holder, names in deleted.held_by.items():
            say(f"Still examples of {holder}: {listing(names, 8)}.")
        for place in deleted.left:
            say(f"Copies may remain in {place}.")
    kept = f"{listed.name} has {listed.images} examples with it and {listed.negatives} without"
    say(f"{kept}; {listed.pending} not learned yet." if listed.pending else f"{kept}.")
    if listed.waiting:
        say(f"Collected photos that wait in the console's Review: {listed.waiting}.")
    for number, count in listed.set_aside.items():
        say(f"Batch {number} is set aside, with {count} photos.")
    if listed.removed:
        say(f"{listed.removed} photos were removed in the console, which can restore them.")


@flags_of(Options, "detail", *Reading.model_fields)
def suggest(
    name: NameArgument,
    paths: Annotated[
        list[str], Argument(help="Unlabelled images, videos, folders, or s3://bucket/prefix.")
    ],
    top: Annotated[int, Option(min=1, help="How many photos to pick.")] = 20,
    out: Annotated[Path | None, Option(help="Write the picked photos and frames here.")] = None,
    registry: RegistryOption = None,
    release: ReleaseOption = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Pick the photos most worth labelling for a class: uncertain ones, unlike each other."""
    model = everseg.open(registry, release=release, device=device, precision=precision)
    picked = model.suggest(name, paths, top=top, out=out, **flags)
    if as_json:
        print_json(picked)
    else:
        rows = [
            (one.written or one.file, f"{one.confidence:.2f}", one.reason) for one in picked.photos
        ]
        print_table(["file", "confidence", "reason"], rows)
