"""Each way of installing gives a cktune that does the main job away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the project, committed, with the leavings of a user's run beside the reference results."""
    folder = tmp_path_factory.mktemp("project")
    for name in ("cktune", "kernels", "sweeps", "results/reference"):
        shutil.copytree(
            ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", ".gitattributes"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "-A"], ["commit", "-m", "Test"]):
        call(*git, *words)
    (folder / "results/logs").mkdir()
    (folder / "results/logs/mine.jsonl").touch()
    assert call(*git, "status", "--porcelain") == ""
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_an_installed_copy_runs_the_main_job(project, tmp_path, form):
    source = f"git+file://{project}"
    if form != "git":
        call(sys.executable, "-m", "build", "--no-isolation", f"--{form}", "-o", tmp_path / "dist", project)
        (source,) = (tmp_path / "dist").iterdir()
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, source)
    assert not list(site.rglob("mine.jsonl"))

    def installed(*words):
        return call(sys.executable, *words, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})

    assert installed("-c", "from cktune.store.files import KERNELS; print(KERNELS)").startswith(str(site))
    command = site / "bin/cktune"
    installed(command, "run", "smoothquant", "--sizes", "33x1000", "--max-configs", "2", "--device", "cpu")
    assert json.loads(installed(command, "export"))["entries"][0]["problem"]["n"] == 1000
    assert "H100" in installed(command, "report", "smoothquant", "--reference")
