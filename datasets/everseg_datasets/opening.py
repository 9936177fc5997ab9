"""From a path to a dataset: unpack, find the format, read the labels, check every file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from everseg_core.errors import NotFoundError, ParameterError
from everseg_core.media.photo import naming
from everseg_core.media.stamps import AS_IT_IS
from everseg_core.options import Reading
from everseg_datasets.archive import unpack
from everseg_datasets.checking import check
from everseg_datasets.formats import check_format, read
from everseg_datasets.mask_layouts import around_masks
from everseg_datasets.model import Dataset
from everseg_datasets.readings import read_as
from everseg_datasets.report import Report
from everseg_datasets.source import Source
from everseg_datasets.splits import Purpose, is_split
from everseg_datasets.tree import Tree, is_image, is_junk
from everseg_registry.scratch import scratch_folder

_LABEL_FOLDERS = frozenset(["annotations", "labels"])


@contextmanager
def open_dataset(
    path: Path,
    *,
    split: str | None = None,
    format: str | None = None,
    purpose: Purpose = "train",
    names: Sequence[str] = (),
    skip_bad: bool = False,
    confined: bool = False,
    reading: Reading = AS_IT_IS,
) -> Iterator[Dataset]:
    """Read a folder, a zip or an annotation file. Its samples can be used until the block ends.

    `format` forces a reader. Without `split`, `purpose` chooses one. `names` are the classes that
    the user asked for, and also name any unnamed labels. All faults are raised as one error, or
    become warnings with `skip_bad`. When `confined`, as a zip always is, no path or link may leave
    the dataset.
    """
    check_format(format)
    with scratch_folder() as scratch:
        with naming(path.name if confined else path):
            tree, file = _locate(Path(os.path.abspath(path)), scratch, confined)  # noqa: PTH100
            source = Source(tree, file, scratch, Report(tree.root), purpose, names, split, format)
            dataset = check(read(source), source, reading, skip_bad=skip_bad)
        yield read_as(dataset, reading, scratch)


def _locate(path: Path, scratch: Path, confined: bool) -> tuple[Tree, Path | None]:
    """The dataset's files, and the annotation file if `path` is one."""
    if path.is_dir():
        around = None if confined else around_masks(path)
        return around or Tree(_unwrapped(path), confined=confined), None
    if not path.is_file():
        raise NotFoundError("no such file or folder")
    if _is_zip(path):
        folder = scratch / "unpacked"
        folder.mkdir()
        unpack(path, folder)
        return Tree(_unwrapped(folder), confined=True), None
    if is_image(path):
        raise ParameterError(
            "a dataset must be a folder, a zip or an annotation file, not one image"
        )
    root = path.parent
    if not confined and root.name.lower() in _LABEL_FOLDERS:
        root = root.parent
    elif not confined and root.parent.name == "ImageSets":
        root = root.parent.parent
    return Tree(root, confined=confined), path


def _is_zip(file: Path) -> bool:
    """Detect a zip by suffix or by signature, since an upload may have no suffix."""
    if file.suffix.lower() == ".zip" or not os.access(file, os.R_OK):
        return file.suffix.lower() == ".zip"
    with file.open("rb") as opened:
        return opened.read(4) == b"PK\x03\x04"


def _unwrapped(folder: Path) -> Path:
    """Step into folders that only wrap the dataset, as the top folder of a zip does."""
    match [child for child in folder.glob("*") if not is_junk(child.name)]:
        case [only] if only.is_dir() and not only.is_symlink() and not is_split(only.name):
            return _unwrapped(only)
        case _:
            return folder
