"""Storing a job's upload as one zip: a lone dataset as it is, or else a zip of the zips."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

UploadRole = Literal["dataset", "positives", "negatives", "good"]
ANSWER_ROLES: tuple[UploadRole, ...] = ("positives", "negatives", "good")
"""The roles whose zips hold plain photos, with no label files."""
ROLES: tuple[UploadRole, ...] = ("dataset", *ANSWER_ROLES)
LONE_DATASET: tuple[UploadRole, ...] = ("dataset",)


@contextmanager
def bundled(uploads: Sequence[tuple[UploadRole, BinaryIO]]) -> Iterator[BinaryIO]:
    if tuple(role for role, _ in uploads) == LONE_DATASET:
        yield uploads[0][1]
        return
    with tempfile.TemporaryFile() as bundle:
        with zipfile.ZipFile(bundle, "w") as archive:
            for number, (_, upload) in enumerate(uploads):
                upload.seek(0)
                with archive.open(str(number), "w", force_zip64=True) as member:
                    shutil.copyfileobj(upload, member)
        yield bundle


def unbundled(bundle: Path, roles: Sequence[UploadRole]) -> list[tuple[UploadRole, Path]]:
    """Extract a bundle's zips into its folder, and return each with its role."""
    if tuple(roles) == LONE_DATASET:
        return [("dataset", bundle)]
    with zipfile.ZipFile(bundle) as archive:
        parts = [Path(archive.extract(str(number), bundle.parent)) for number in range(len(roles))]
    return [
        (role, part.rename(part.with_name(f"{role}-{int(part.name) + 1}.zip")))
        for role, part in zip(roles, parts, strict=True)
    ]
