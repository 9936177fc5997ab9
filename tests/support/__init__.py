"""What tests share, besides fixtures."""

import os
import time
from pathlib import Path

import pytest

from everseg_core.errors import Error

ROOT = Path(__file__).parents[2]
CAT = ROOT / "docs" / "images" / "cat.jpg"
ASTRONAUT = ROOT / "docs" / "images" / "astronaut.jpg"


def need(available, what):
    """Skip by name where `what` is missing; in CI, fail."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def eventually(condition, seconds=60):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def code_of(call):
    """Of the error that `call` must raise."""
    with pytest.raises(Error) as caught:
        call()
    return caught.value.code


def iou(one, other):
    return (one & other).sum() / (one | other).sum()
