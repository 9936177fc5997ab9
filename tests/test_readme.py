"""The README's examples run as they are written, and the docs' links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.processes import Server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_examples_run(starter_registry, shapes, tmp_path):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[0].read_text(), re.M | re.S)
    # Installing is for the install test and CI, and the fixture below is the `everseg serve`.
    examples = [(language, code) for language, code in blocks if "pip install" not in code]
    shutil.copytree(ROOT / "docs" / "images", tmp_path / "docs" / "images")
    shutil.make_archive(tmp_path / "labelled", "zip", shapes)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"EVERSEG_REGISTRY": str(starter_registry), "PATH": path}
    output = ""
    with Server(starter_registry) as server:
        for language, code in examples:
            runner = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            local = code.replace("127.0.0.1:8000", server.url.removeprefix("http://"))
            output += subprocess.check_output([*runner, local], cwd=tmp_path, env=env, text=True)
    assert '"label":"cat"' in output
    assert "Release 2 is live." in output
    assert "roll back to release 1" in output
    assert re.search(r"^cat 0\.\d+ \(300, 451\)$", output, re.M)
    assert (tmp_path / "overlay.png").read_bytes().startswith(b"\x89PNG")
    assert "Confusion matrix" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], target


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_paragraph_runs_on_from_a_table(page):
    """It would be shown as one more row, so the Markdown linter takes it for one."""
    assert re.findall(r"^\|.*\n([^|\n].*)", page.read_text(), re.M) == []
