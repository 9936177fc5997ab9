"""A class's stored examples: a COCO dataset, plus `examples.json` for what COCO cannot hold.

annotations.json, images/    masks, and photos without the class
positives/, unlabelled/      yes answers, and photos that wait for their labels
set-aside/batch-N/           each batch that is set aside, laid out alike
set-aside/removed/           and the photos that were set aside by hand
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel

from everseg_core.errors import ConflictError, NotFoundError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size, naming
from everseg_datasets.accounting import head
from everseg_datasets.documents import parse, read_json
from everseg_datasets.formats import coco
from everseg_datasets.model import Instance, Note, Record
from everseg_datasets.run_lengths import checked_rle
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.tree import is_image
from everseg_registry.examples.areas import labelled_area
from everseg_registry.examples.model import Example, ExampleList, Labels, file_name

_NOTES, _ANNOTATIONS, _SET_ASIDE = "examples.json", "annotations.json", "set-aside"
_FOLDERS = {"positive": "positives", "unlabelled": "unlabelled"}

ReadExample = Callable[[Example], tuple[bytes, Labels | None]]


class _Notes(BaseModel):
    """The content of `examples.json`. Photos are identified by their paths in the export."""

    examples_of: str
    corrections: list[str] = []
    rejected: dict[str, Rle] = {}


def read(source: Source) -> Draft | None:
    root = source.tree.root
    is_meant = source.file in {None, root / _ANNOTATIONS, root / _NOTES}
    if not (
        is_meant and root / _NOTES in source.tree.files and '"examples_of"' in head(root / _NOTES)
    ):
        return None
    with naming(_NOTES):
        said = parse(_Notes, read_json(root / _NOTES))
    source.claim([root / _NOTES, *(f for f in source.tree.files if root / _SET_ASIDE in f.parents)])
    entries = list(coco.read_files(source, [root / _ANNOTATIONS]).entries)
    name, kinds = frozenset([source.declare(said.examples_of)]), {}
    for kind, folder in _FOLDERS.items():
        for image in source.tree.images_under(root / folder):
            kinds[image] = kind
            entries.append(
                Entry(image, tags=name) if kind == "positive" else Entry(image, unknown=name)
            )
    notes, corrections = {}, set(said.corrections)
    for entry in entries:
        path = entry.image.relative_to(root).as_posix()
        if rejected := said.rejected.get(path):
            with naming(f"{_NOTES}: {path}"):
                size = entry.labels and entry.labels.size()
                rejected = checked_rle(rejected, size or Size(0, 0))
        notes[entry.image] = Note(kinds.get(entry.image), path in corrections, rejected)
    return Draft("examples", entries, notes)


def export(listed: ExampleList, batch: int | None, read: ReadExample, folder: Path) -> None:
    """Write every example, or one batch, to a new or empty folder."""
    if folder.exists() and any(folder.iterdir()):
        raise ConflictError(f"{folder} is not empty; examples are exported to a new folder")
    parts = {folder: listed.current}
    if batch is not None:
        parts = {folder: list({o.photo: o for o in listed.examples if o.batch == batch}.values())}
    else:
        for one in (one for one in listed.examples if one.is_set_aside):
            part = "removed" if one.removed else f"batch-{one.batch}"
            parts.setdefault(folder / _SET_ASIDE / part, []).append(one)
    if not any(parts.values()):
        raise NotFoundError(f"{listed.name!r} has no such examples", code="no_examples")
    for place, examples in parts.items():
        _write(listed.name, examples, read, place)


def _write(name: str, examples: Sequence[Example], read: ReadExample, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    notes = _Notes(examples_of=name)
    with coco.writer(folder / _ANNOTATIONS, [coco.Category(id=1, name=name)]) as write:
        for one in examples:
            path = folder / _FOLDERS.get(one.kind, "images") / file_name(one.name)
            data, labels = read(one)
            if one.kind == "negative" and labels and labels.void:
                # Readers treat an unannotated photo as wholly negative, so crop to the labelled
                # area.
                data, labels = labelled_area(data, labels.void), None
                path = path.with_name(f"{path.stem}-area.png")
            if not is_image(path):  # Readers find photos by their suffix, and open them by content.
                path = path.with_name(f"{path.name}.jpg")
            if path.exists():
                path = path.with_name(f"{one.photo[:12]}-{path.name}")
            place, labels = path.relative_to(folder).as_posix(), labels or Labels()
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)
            notes.corrections += [place] * one.correction
            notes.rejected |= {place: labels.rejected} if labels.rejected else {}
            if one.kind not in _FOLDERS:
                objects = [Instance(name, mask, not labels.separate) for mask in labels.objects]
                write(Record(place, Photo.from_bytes(data).size, objects, void=labels.void))
    (folder / _NOTES).write_text(notes.model_dump_json(), encoding="utf-8")
