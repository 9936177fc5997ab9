import shutil
from dataclasses import replace

import numpy as np
import pytest

from everseg_datasets import Masks, Sample
from everseg_training.benchmarks.checkpoints import Checkpoints, code_digest, data_digest
from tests.support import ASTRONAUT, CAT


def test_a_piece_is_computed_once_for_its_settings(tmp_path):
    assert Checkpoints(tmp_path).under("a", 1).remember("piece", lambda: b"first") == b"first"
    assert Checkpoints(tmp_path).under("a", 1).remember("piece", lambda: b"again") == b"first"
    assert Checkpoints(tmp_path).under("a", 2).remember("piece", lambda: b"other") == b"other"


def test_an_interrupted_piece_is_not_kept(tmp_path):
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Checkpoints(tmp_path).remember("piece", interrupted)
    assert Checkpoints(tmp_path).remember("piece", lambda: b"whole") == b"whole"


def test_data_is_known_by_its_pixels_and_labels_and_not_by_its_place(tmp_path):
    mask = np.eye(4, dtype=bool)
    sample = Sample(CAT, frozenset(["cat"]), lambda: Masks({"cat": mask}))
    moved = replace(sample, image=shutil.copy(CAT, tmp_path / "moved.jpg"))
    assert data_digest([moved]) == data_digest([sample])
    others = [
        replace(sample, image=ASTRONAUT),
        replace(sample, unknown=frozenset(["dog"])),
        replace(sample, read_masks=lambda: Masks({"cat": mask[::-1]})),
        replace(sample, read_masks=lambda: Masks({"cat": mask}, ~mask)),
        replace(sample, read_masks=None),
    ]
    assert len({data_digest([one]) for one in (sample, *others)}) == 6


def test_code_is_known_by_its_source(tmp_path, monkeypatch):
    (tmp_path / "made_up").mkdir()
    (tmp_path / "made_up/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for source in ("RATE = 1", "RATE = 2", "RATE = 1"):
        (tmp_path / "made_up/inner.py").write_text(source)
        digests.append(code_digest("made_up"))
    assert digests[0] == digests[2] != digests[1]
