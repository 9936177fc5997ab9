"""`everseg inspect`: check a dataset before anything is learned from it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from everseg._files import check_writable, writing
from everseg._locations import locate
from everseg.cli.flags import flags_of
from everseg.cli.options import (
    ClassesOption,
    DatasetArgument,
    FormatOption,
    JsonOption,
    MasksFromBoxesOption,
    RegistryOption,
    SkipBadOption,
    SplitOption,
)
from everseg.cli.output import print_json, print_table, say, warn
from everseg_cascade.networks.hardware import Hardware
from everseg_core.options import Reading

if TYPE_CHECKING:
    from everseg_datasets import Dataset

PreviewOption = Annotated[
    Path | None, Option("--preview", help="Draw a contact sheet of the labels to this image file.")
]


@flags_of(Reading)
def inspect(
    dataset: DatasetArgument,
    split: SplitOption = None,
    classes: ClassesOption = None,
    skip_bad: SkipBadOption = False,
    preview: PreviewOption = None,
    as_json: JsonOption = False,
    format: FormatOption = None,
    masks_from_boxes: MasksFromBoxesOption = False,
    registry: RegistryOption = None,
    **flags: Any,
) -> None:
    """Check a dataset and summarise its labels. Given one image, list its channels."""
    from everseg_datasets import open_dataset
    from everseg_datasets.preview import check_preview_name, save_preview
    from everseg_datasets.tree import is_image

    reading = Reading.among(flags)
    if dataset.is_file() and is_image(dataset):
        _inspect_photo(dataset, reading, as_json)
        return
    if preview is not None:
        check_preview_name(preview)
        check_writable(preview)
    names = classes or []
    with open_dataset(
        dataset,
        split=split,
        format=format,
        purpose="inspect",
        names=names,
        skip_bad=skip_bad,
        reading=reading,
    ) as data:
        if masks_from_boxes:
            data = _with_masks(data, names, registry)
        counts = data.image_counts()
        shown = data.select(names) if names else tuple(counts)
        if preview is not None:
            with writing(preview) as draft:
                save_preview(data, shown, draft)

    if as_json:
        print_json(
            {
                "format": data.format,
                "split": data.split,
                "images": len(data.samples),
                "classes": {
                    name: {
                        "images": counts[name],
                        "pixels": data.pixels.get(name, 0),
                        "tag_only": name in data.tag_only,
                    }
                    for name in shown
                },
                "warnings": data.warnings,
            }
        )
        return
    say(f"format: {data.format}\nsplit: {data.split or '(all)'}\nimages: {len(data.samples)}\n")
    pixels = {name: f"{count:,}" for name, count in data.pixels.items()}
    rows = [(name, counts[name], pixels.get(name, "tags only")) for name in shown]
    print_table(["class", "images", "pixels"], rows)
    for warning in data.warnings:
        warn(f"warning: {warning}")


def _inspect_photo(file: Path, reading: Reading, as_json: bool) -> None:
    from everseg.bulk.sources import list_sources
    from everseg_core.media.info import PhotoInfo
    from everseg_core.media.photo import naming

    with naming(file):
        first = next(sources := list_sources([str(file)]))
        info = PhotoInfo.of(first.photo().read_as(reading))
    info = info.model_copy(update={"pages": 1 + sum(one.fault is None for one in sources)})
    if as_json:
        print_json(info)
        return
    side = f"{info.pixel_size:g} {info.unit}" if info.unit else "not stated"
    say(f"size: {info.width}x{info.height}\npages: {info.pages}\npixel size: {side}\n")
    rows = [(c.number, c.name, "yes" if c.number in info.shown else "no") for c in info.channels]
    print_table(["channel", "name", "shown"], rows)


def _with_masks(dataset: "Dataset", names: list[str], location: str | None) -> "Dataset":
    from everseg_registry.registry import Registry
    from everseg_registry.snapshot import Snapshot
    from everseg_registry.stores import open_store
    from everseg_training.boxes import masks_from_boxes
    from everseg_training.networks.opening import Networks

    networks = Networks(Snapshot.newest(Registry(open_store(locate(location)))), Hardware())
    return masks_from_boxes(dataset, dataset.select(names), networks.refiner())
