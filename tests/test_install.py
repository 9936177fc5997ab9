"""Installed outside the checkout, the package has all that the main job needs."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import CAT, ROOT, need

PIP = [sys.executable, "-m", "pip"]
ALONE = ["--quiet", "--no-deps", "--no-build-isolation"]

MAIN_JOB = """
import json, sys
import everseg, everseg_cascade, everseg_registry, everseg_service.app, everseg_training
from everseg_training.creation import create_registry

create_registry("registry", starter=True)
everseg.learn(sys.argv[1], classes=["ball"], registry="registry")
model = everseg.open("registry")
packages = [everseg, everseg_cascade, everseg_registry, everseg_service, everseg_training]
found = [model.segment(image).segments[0].label for image in sys.argv[2:]]
print(json.dumps([[package.__file__ for package in packages], found]))
"""


def from_wheel(folder):
    subprocess.run([*PIP, "wheel", *ALONE, "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("everseg-*.whl"))


def from_git(_):
    need((ROOT / ".git").exists(), "a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_copy_runs_the_main_job(source, shapes, tmp_path):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *ALONE, "--target", site, source(tmp_path)], check=True)
    command = [sys.executable, "-c", MAIN_JOB, shapes, CAT, shapes / "JPEGImages" / "9.jpg"]
    output = subprocess.check_output(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
    files, found = json.loads(output)
    assert all(file.startswith(str(site)) for file in files)
    assert found == ["cat", "ball"]
    assert (site / "bin" / "everseg").exists()
    assert (site / "everseg_service" / "console").is_dir()
    assert (site / "everseg_training" / "evaluation" / "report.html").exists()
    assert sum(f.stat().st_size for f in (site / "everseg_training" / "starter").rglob("*")) < 12e6
