import subprocess
from pathlib import Path

import pytest

from cktune.build.ck_headers import find_ck_headers
from cktune.build.hip_clang import HipClang
from cktune.build.sources import INCLUDE
from cktune.core.errors import InputError
from cktune.devices.targets import find_target
from cktune.store.files import KERNELS


@pytest.fixture(scope="session")
def ck_headers():
    try:
        return find_ck_headers()
    except InputError:
        pytest.skip("there are no CK headers; `export CK_PATH=$(.ci/fetch-ck)` gets them")


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    """No CK, no ROCm and no AITER, whatever is really installed. Returns where ROCm would be."""
    monkeypatch.delenv("CK_PATH", raising=False)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    monkeypatch.setattr("cktune.build.ck_headers._AITER_PACKAGES", ("aiter_for_tests",))
    return tmp_path / "rocm"


@pytest.fixture
def write_tree():
    def write(folder, files):
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        return Path(folder)

    return write


@pytest.fixture
def compiler_errors(tmp_path):
    """What the compiler says against `text`, which is parsed for gfx942 and not turned into code."""

    def parse(text, headers):
        (tmp_path / "probe.hip").write_text(text)
        toolchain = HipClang(find_target("gfx942"), headers)
        command = toolchain.command([f"-I{KERNELS / 'ck'}", f"-I{INCLUDE}"])
        done = subprocess.run(
            [*command, "-fsyntax-only", "probe.hip"], cwd=tmp_path, capture_output=True, text=True
        )
        return (done.stderr or "it failed") if done.returncode else ""

    return parse
