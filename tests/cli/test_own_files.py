"""No command changes a file that everseg did not write, or that was edited since."""

import shutil
import tempfile

import pytest
from typer.testing import CliRunner

import everseg
from everseg._files import writing
from everseg.cli import app
from everseg_core.errors import ConflictError
from everseg_registry.scratch import scratch_folder, sweep_scratch
from tests.support.shapes import BALLS, batch

# By the file that it writes: the command, and its long work.
COMMANDS = {
    "dog.everseg": (
        "learn {set} --quick --detail=low --registry {registry} --out {file.parent}",
        "everseg_training.pipeline.run.learn",
    ),
    "report.html": (
        "evaluate {set} --detail=low --registry {registry} --report {file}",
        "everseg_training.evaluation.scoring.score_releases",
    ),
    "sheet.png": ("inspect {set} --preview {file}", "everseg_datasets.open_dataset"),
    "cat.everseg": ("export cat --registry {registry} --out {file}", None),
    "cat.onnx": (
        "export cat --format onnx --registry {registry} --out {file}",
        "everseg_training.export.standalone.export_onnx",
    ),
    "masks.svg": (
        "benchmark segmentation {set} --protocol 1-1 --curve {file}",
        "everseg_datasets.open_dataset",
    ),
    "tags.svg": (
        "benchmark tagging {set} --protocol B1-C1 --curve {file}",
        "everseg_datasets.open_dataset",
    ),
}


@pytest.fixture
def command(starter_template, tmp_path):
    places = {"set": batch(tmp_path / "set", BALLS[:2], name="dog"), "registry": starter_template}

    def command(file):
        words = [word.format(**places, file=file) for word in COMMANDS[file.name][0].split()]
        return CliRunner().invoke(app, words).exception

    return command


@pytest.mark.parametrize("name", COMMANDS)
def test_a_stranger_s_file_is_refused_before_the_work(command, tmp_path, monkeypatch, name):
    if work := COMMANDS[name][1]:
        monkeypatch.setattr(work, None)
    (file := tmp_path / name).write_text("my everseg notes")
    assert isinstance(command(file), ConflictError)
    assert file.read_text() == "my everseg notes"


@pytest.mark.parametrize("name", ["dog.everseg", "report.html", "sheet.png", "cat.everseg"])
def test_its_own_file_is_replaced_until_it_is_edited(command, tmp_path, name):
    with writing(file := tmp_path / "new" / name) as draft:
        draft.write_text("earlier")
    assert command(file) is None and file.read_bytes() != b"earlier"
    file.write_bytes(edited := file.read_bytes() + b" ")
    assert isinstance(command(file), ConflictError) and file.read_bytes() == edited


def test_an_edit_during_the_work_and_a_failed_write_change_nothing(tmp_path):
    with writing(file := tmp_path / "a.html") as draft:
        draft.write_text("first")
    with pytest.raises(OSError), writing(file) as draft:
        draft.write_text("half")
        raise OSError
    assert file.read_text() == "first"
    with pytest.raises(ConflictError), writing(file) as draft:
        draft.write_text("second")
        file.write_text("mine")
    assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["mine"]


def test_a_folder_that_cannot_be_made_is_refused_before_the_work(command, tmp_path, monkeypatch):
    monkeypatch.setattr(COMMANDS["dog.everseg"][1], None)
    (tmp_path / "notes").touch()
    assert isinstance(command(tmp_path / "notes/classes/dog.everseg"), everseg.Error)


def test_the_sweep_spares_folders_that_only_look_like_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "everseg-project/files").mkdir(parents=True)
    with scratch_folder() as files:
        (files / "a.png").touch()
        shutil.copytree(files.parent, tmp_path / "everseg-rescued")
        before = set(tmp_path.rglob("*"))
        assert sweep_scratch() == [files.parent]
        assert set(tmp_path.rglob("*")) == before
