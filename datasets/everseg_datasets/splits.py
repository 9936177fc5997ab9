"""What tools call their splits, and which of them to read."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from everseg_core.errors import ParameterError
from everseg_core.names import name_key
from everseg_datasets.report import listing

Purpose = Literal["train", "evaluate", "inspect"]

UNSPLIT = "default"
"""The split of images that are in no other. CVAT calls it the same."""

_ROLES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_PREFERRED = {"train": ("train", "trainval"), "evaluate": ("val", "test")}
_WORD = re.compile(rf"(?<![^\W\d_])({'|'.join(_ROLES)})\d*(?![^\W_])", re.IGNORECASE)


def split_in(names: Iterable[str]) -> str:
    """The first split found in `names`, such as `val2017` in `instances_val2017`."""
    return next((match[0] for name in names if (match := _WORD.search(name))), UNSPLIT)


def role_of(split: str) -> str | None:
    """The role that a split's name means: train, trainval, val, test or None."""
    match = _WORD.search(split)
    return _ROLES[match[1].casefold()] if match else None


def is_split(name: str) -> bool:
    return _WORD.fullmatch(name) is not None


def choose_splits(splits: Collection[str], wanted: str | None, purpose: Purpose) -> list[str]:
    """Which of a dataset's `splits` to read."""
    if wanted is not None:
        exact = [split for split in splits if name_key(split) == name_key(wanted)]
        found = exact or _splits_with_role(_ROLES.get(name_key(wanted)), splits)
        if not found:
            has = "none" if list(splits) == [UNSPLIT] else listing(splits, 20)
            raise ParameterError(f"there is no split {wanted!r}; the dataset has {has}")
        return [_only(found)]
    if purpose == "inspect" or len(splits) <= 1:
        return list(splits)
    for role in _PREFERRED[purpose]:
        if found := _splits_with_role(role, splits):
            return [_only(found)]
    unmarked = [split for split in splits if role_of(split) is None]
    return [_only(unmarked if len(unmarked) == 1 else list(splits))]


def _splits_with_role(role: str | None, splits: Collection[str]) -> list[str]:
    found = [split for split in splits if role is not None and role_of(split) == role]
    return [split for split in found if name_key(split) in _ROLES] or found


def _only(splits: list[str]) -> str:
    if len(splits) > 1:
        raise ParameterError(f"choose a split with --split: {listing(splits, 20)}")
    return splits[0]
