"""A class's examples as a COCO dataset, from a registry or through a server."""

from collections.abc import Callable
from pathlib import Path

from everseg_cascade.errors import ConflictError, NotFoundError
from everseg_cascade.images.photo import Photo
from everseg_datasets import Instance
from everseg_datasets.formats import coco
from everseg_datasets.model import Record
from everseg_registry.examples.model import Example, ExampleList, ExampleSet, Labels, file_name


def export_examples(
    listed: ExampleList,
    batch: int | None,
    read: Callable[[Example], tuple[bytes, Labels | None]],
    folder: Path,
) -> None:
    """Those in use, or one batch. Photos that COCO cannot describe go in folders of their kind."""
    if folder.exists() and any(folder.iterdir()):
        raise ConflictError(f"{folder} is not empty; examples are exported to a new folder")
    kept = ExampleSet(name=listed.name, examples=tuple(listed.examples))
    chosen = kept.current if batch is None else [one for one in kept.examples if one.batch == batch]
    if not chosen:
        raise NotFoundError(f"{listed.name!r} has no such examples", code="no_examples")
    folder.mkdir(parents=True, exist_ok=True)
    rejected: dict[str, object] = {}
    categories = [coco.Category(id=1, name=listed.name)]
    with coco.writer(folder / "annotations.json", categories, info={"rejected": rejected}) as write:
        for one in chosen:
            place = {"positive": "positives", "unlabelled": "unlabelled"}.get(one.kind, "images")
            if (path := folder / place / file_name(one.name)).exists():
                path = path.with_name(f"{one.photo[:12]}-{path.name}")
            path.parent.mkdir(exist_ok=True)
            data, labels = read(one)
            path.write_bytes(data)
            if place == "images":
                name, labels = f"images/{path.name}", labels or Labels()
                objects = [Instance(listed.name, mask) for mask in labels.objects]
                write(Record(name, Photo.from_bytes(data).size, objects, void=labels.void))
                if labels.rejected is not None:
                    rejected[name] = labels.rejected.model_dump()
