import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parents[1]
PYTHONPATH = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the kernel tests run: cpu, hip or cuda")


def pytest_configure(config):
    # Tests share their compiled kernels with each other, and with no run of the user's.
    os.environ["CKTUNE_CACHE"] = os.environ.get("CKTUNE_TEST_CACHE", str(ROOT / ".test_cache"))
    # Saves each of the many processes that the tests start a pool of threads, which spin while idle.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def cli(tmp_path):
    """Runs `cktune` as a user would, in an empty folder, and holds it to an exit status."""

    def run(*words, status=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "cktune", *map(str, words)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": PYTHONPATH, "COLUMNS": "80", **(env or {})},
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def check():
    """check(operator, device, **selection) gives a `Checked` for each config. Tests share its workers."""
    from cktune.api.check import Check
    from cktune.operators.registry import find_operator
    from cktune.workers.runner import DeviceRunner
    from cktune.workloads.selection import Selection

    runners = {}

    def run(operator, device, **selection):
        if device not in runners:
            runners[device] = DeviceRunner(device)
        operator = find_operator(operator) if isinstance(operator, str) else operator
        results = list(Check([Selection(operator, **selection)], runners[device], seed=0))
        assert results
        return results

    yield run
    for runner in runners.values():
        runner.close()


@pytest.fixture(scope="session")
def passes(check):
    """The same, asserting that every config is `ok`."""

    def run(operator, device, **selection):
        results = check(operator, device, **selection)
        assert [result for result in results if result.status != "ok"] == []
        return results

    return run


@pytest.fixture(scope="session")
def hip_stand_in(tmp_path_factory):
    """hip_stand_in(operator, archs, selection, **settings) gives the `env` in which `--device hip` works."""
    pytest.importorskip("hip", reason="hip-python exists for x86-64 Linux only")
    from cktune.api.build import candidates_of
    from cktune.devices.targets import find_target
    from cktune.operators.registry import find_operator
    from cktune.workloads.selection import Selection
    from tests.hip_stand_in import build_library, environment

    folder = tmp_path_factory.mktemp("rocm")
    build_library(folder)

    def make(operator=None, archs=("gfx942",), selection=None, **settings):
        chosen = [Selection(find_operator(operator), **(selection or {}))] if operator else []
        candidates = [c for s in chosen for arch in set(archs) for c in candidates_of(s, find_target(arch))]
        return environment(folder, candidates, archs, **settings)

    return make
