"""`everseg predict`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everseg._locations import locate
from everseg.cli.options import (
    Detail,
    DetailOption,
    DeviceOption,
    JsonOption,
    PrecisionOption,
    RegistryOption,
    ReleaseOption,
)
from everseg.cli.output import print_json, say
from everseg_cascade.fusion import Fusion
from everseg_cascade.hardware import Device, Hardware, Precision


def predict(
    paths: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    registry: RegistryOption = None,
    out: Annotated[Path | None, Option(help="Write label maps and overlays here.")] = None,
    fusion: Annotated[Fusion, Option(help="Who takes a contested pixel.")] = Fusion.ARBITER,
    detail: DetailOption = Detail.STANDARD,
    release: ReleaseOption = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    as_json: JsonOption = False,
) -> None:
    """Segment images, without a server."""
    from everseg_cascade.engine import Engine
    from everseg_cascade.images import Photo, naming
    from everseg_cascade.options import SegmentOptions
    from everseg_registry.loader import Loader
    from everseg_registry.registry import Registry
    from everseg_training.datasets import list_images
    from everseg_training.progress import track

    opened = Registry.open(locate(registry))
    pinned = opened.release(release)
    engine = Engine.open(opened.backbone(pinned), Hardware(device, precision))
    cascade = Loader(opened, engine).load(pinned)
    options = SegmentOptions.checked(fusion=fusion, detail=detail.value)
    answers = []
    for path in track(
        [f for p in paths for f in (list_images(p) if p.is_dir() else [p])], "Images"
    ):
        photo = Photo.from_path(path)
        with naming(path):
            answer = cascade.segment(photo, options)
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            answer.overlay().save(out / f"{path.stem}.overlay.png")
            if fusion is not Fusion.NONE:
                cascade.label_image(answer, None).save(out / f"{path.stem}.labels.png")
        answers.append({"file": path, **answer.model_dump()})
        if not as_json:
            say(f"{path}: {', '.join(segment.label for segment in answer.segments) or 'nothing'}")
    if as_json:
        print_json(answers)
