import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.tuning.driving import FAULTY

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    """Starts `cktune run` on the faulty operator, and does not wait for it."""
    started = []

    def run(*words, env=None, **options):
        command = [sys.executable, "-m", "cktune", "run", FAULTY, "--json", "--budget", "1h"]
        command += ["--device", "cpu", "--strategy", "exhaustive", "--timeout", "10m", *words]
        env = {**os.environ, "PYTHONPATH": str(ROOT), "COLUMNS": "500", **(env or {})}
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True, **options))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def meanwhile(_in_an_empty_folder):
    """Runs a function on another thread, and gives its future."""
    with ThreadPoolExecutor() as pool:
        yield pool.submit
        Path("go").touch()


@pytest.fixture
def quick_recovery(monkeypatch):
    monkeypatch.setattr("cktune.workers.runner.RECOVERY_PAUSES", (0, 0))
