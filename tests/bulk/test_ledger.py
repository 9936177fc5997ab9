import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from everseg.bulk.ledger import Ledger
from everseg.bulk.sources import Source
from everseg_core.errors import ConflictError

SOURCE = Source("a.jpg", "/photos/a.jpg", ("a.jpg",), "first")
names = st.one_of(
    st.sampled_from(["a.jpg", "A.JPG", "a.png", "a", "..", ""]), st.text(max_size=300)
)


@contextmanager
def begun(folder, settings, resume):
    with Ledger.open(folder) as ledger:
        ledger.begin(settings, {}, resume=resume)
        yield ledger


def interrupted(folder, settings):
    with pytest.raises(KeyboardInterrupt), begun(folder, settings, resume=True) as ledger:
        ledger.record(SOURCE, "a", "answer")
        raise KeyboardInterrupt


@given(st.lists(st.lists(names, min_size=1, max_size=3), max_size=8))
@example([["caf\udce9.jpg"], ["caf\udce8.jpg"], ["é" * 200 + ".jpg"], ["..", "..", "a.jpg"]])
def test_every_image_gets_a_file_of_its_own_within_the_folder(places):
    with tempfile.TemporaryDirectory() as name:
        folder, stems = Path(name).resolve(), []
        with begun(folder, {}, resume=True) as ledger:
            for index, parts in enumerate(places):
                source = Source("", f"/{index}", tuple(parts))
                stems.append(ledger.stem_for(source))
                ledger.record(source, stems[-1], "")
                path = (folder / f"{stems[-1]}.labels.png").resolve()
                assert path.is_relative_to(folder)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(exist_ok=False)
    assert len({stem.casefold() for stem in stems}) == len(places)


def test_an_answer_holds_until_its_image_changes(tmp_path):
    interrupted(tmp_path, {})
    with begun(tmp_path, {}, resume=True) as ledger:
        assert ledger.recall(SOURCE) == ("a", "answer")
        assert ledger.recall(Source(**vars(SOURCE) | {"version": "second"})) is None


def test_an_unfinished_run_is_never_dropped_unasked(tmp_path):
    interrupted(tmp_path, {"--release": "3"})
    refusal = pytest.raises(ConflictError, match="--release was 3 and is now 4")
    with refusal, begun(tmp_path, {"--release": "4"}, resume=True):
        pass
    with begun(tmp_path, {"--release": "3"}, resume=True) as ledger:
        assert ledger.recall(SOURCE)
    with begun(tmp_path, {"--release": "4"}, resume=True) as ledger:
        assert ledger.recall(SOURCE) is None


def test_a_restart_forgets_every_answer(tmp_path):
    interrupted(tmp_path, {})
    with begun(tmp_path, {}, resume=False) as ledger:
        assert ledger.recall(SOURCE) is None


def test_two_runs_cannot_share_a_folder(tmp_path):
    refusal = pytest.raises(ConflictError, match="another run")
    with begun(tmp_path, {}, resume=True), refusal, begun(tmp_path, {}, resume=True):
        pass
