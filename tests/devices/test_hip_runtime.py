"""Where the HIP runtime is found, and what is said when it does not load. Each case is a new process.

With CKTUNE_TEST_ROCM set to a real ROCm's folder, its runtime is placed in each of these ways too.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cktune.build.clang import zig
from tests.hip_stand_in import ROOT

_OPEN = """
import ctypes, os, pathlib
from cktune.core.errors import DeviceError
from cktune.devices import amdgpu, discovery, hip_runtime

here = pathlib.Path.cwd()
amdgpu.KFD, hip_runtime._OPT, hip_runtime._SYSTEM_FOLDERS = here / "kfd", here / "opt", [here / "usr/lib64"]
hip_runtime.find_library = lambda name: None
del discovery.DRIVERS["cuda"]
for library in os.environ.get("ALREADY_LOADED", "").split():
    ctypes.CDLL(library)
try:
    print("opened", discovery.open_device("auto").description.identity.kind)
except DeviceError as error:
    print(error)
print(*hip_runtime._loaded())
"""


@pytest.fixture
def open_auto(tmp_path):
    """Opens `auto` on a machine that has only what is in `tmp_path`. Gives the outcome, and the runtimes."""
    (tmp_path / "site/torch").mkdir(parents=True)
    (tmp_path / "site/torch/__init__.py").touch()

    def run(**variables):
        env = {"PYTHONPATH": f"{tmp_path / 'site'}:{ROOT}", "HIP_STAND_IN_ARCHS": "gfx942"}
        env |= {name: str(value) for name, value in variables.items()}
        done = subprocess.run([sys.executable, "-c", _OPEN], cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return tuple(done.stdout.decode().splitlines())

    return run


@pytest.fixture
def real_rocm():
    return os.environ.get("CKTUNE_TEST_ROCM") or pytest.skip("needs CKTUNE_TEST_ROCM; see .ci/fetch-rocm")


@pytest.fixture(params=["stand-in", "real"])
def install(request, hip_stand_in, tmp_path):
    """install(file) puts a runtime there."""
    root = request.getfixturevalue("real_rocm") if request.param == "real" else hip_stand_in()["ROCM_PATH"]

    def copy(name):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        for other in Path(root, "lib").glob("*.so*"):
            if "amdhip64" not in other.name and not (file.parent / other.name).exists():
                (file.parent / other.name).symlink_to(other)
        return str(shutil.copy(Path(root, "lib/libamdhip64.so"), file))

    return copy


def link(file, source, *flags):
    file.parent.mkdir(parents=True, exist_ok=True)
    objects = file.parent / "library.o"
    compiler = [zig(), "clang", "--target=x86_64-linux-gnu", "-fPIC", "-xc", "-c", "-", "-o", objects]
    subprocess.run(compiler, input=source.encode(), check=True)
    subprocess.run([zig(), "ld.lld", "-shared", objects, *flags, "-o", file], check=True)
    return file


def assert_used(outcome, library):
    """The real runtime has answered if it finds no GPU."""
    assert outcome[0].startswith(("opened hip", "The HIP runtime finds no GPU")) and outcome[1] == library


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "variables"),
    [
        ("opt/rocm/lib/libamdhip64.so", {}),
        ("opt/rocm-6.3.3/lib/libamdhip64.so.6", {}),
        ("usr/lib64/libamdhip64.so.6", {}),
        ("site/torch/lib/libamdhip64.so", {}),
        ("site/torch/lib/libamdhip64.so", {"ROCM_PATH": "compiler_only"}),
        ("site/_rocm_sdk_core/lib/libamdhip64.so.7", {}),
        ("other venv/lib/libamdhip64.so.7", {"ROCM_PATH": "other venv"}),
        ("spack/lib64/libamdhip64.so.6", {"ROCM_HOME": "spack"}),
        ("module/libamdhip64.so.6", {"LD_LIBRARY_PATH": "nothing:module"}),
        ("conda/lib/libamdhip64.so.6", {"CONDA_PREFIX": "conda"}),
    ],
)
def test_the_runtime_is_found_wherever_it_was_put(open_auto, install, file, variables):
    library = install(file)
    assert_used(open_auto(**variables), library)


@pytest.mark.slow
def test_a_link_to_hipcc_leads_to_its_runtime(open_auto, install, tmp_path):
    library = install("spack/lib/libamdhip64.so.6")
    for folder in ("bin", "spack/bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "spack/bin/hipcc").touch(mode=0o755)
    (tmp_path / "bin/hipcc").symlink_to(tmp_path / "spack/bin/hipcc")
    assert_used(open_auto(PATH=tmp_path / "bin"), library)


@pytest.mark.slow
def test_the_one_that_is_loaded_wins_and_then_the_one_that_is_named(open_auto, install, tmp_path):
    install("opt/rocm-6.9.0/lib/libamdhip64.so")
    newest = install("opt/rocm-6.10.0/lib/libamdhip64.so")
    assert_used(open_auto(), newest)

    from_pip = install("site/_rocm_sdk_core/lib/libamdhip64.so.7")
    (tmp_path / "site/rocm_sdk.py").write_text(f"def find_libraries(name): return [{from_pip!r}]")
    named, loaded = install("named/lib/libamdhip64.so"), install("framework/lib64/libamdhip64.so.6")
    assert_used(open_auto(), from_pip)
    assert_used(open_auto(ROCM_PATH="named"), named)
    assert_used(open_auto(ROCM_PATH="named", ALREADY_LOADED=loaded), loaded)
    assert open_auto(ALREADY_LOADED=f"{loaded} {named}")[0].startswith("Two HIP runtimes are loaded")


def test_auto_takes_the_cpu_only_on_a_machine_with_no_amd_gpu(open_auto, tmp_path):
    assert open_auto()[0] == "opened cpu"
    (tmp_path / "kfd").touch()
    message = open_auto()[0]
    assert "has an AMD GPU" in message and "ROCM_PATH" in message and "--device cpu" in message


def test_a_folder_that_cannot_be_searched_is_passed_over(open_auto, tmp_path):
    (tmp_path / "locked").mkdir(mode=0)
    # Nothing is locked to root, but a name that is too long fails for everyone.
    outcome = open_auto(ROCM_PATH="locked/rocm", LD_LIBRARY_PATH=f"locked/lib:{'x' * 300}")
    assert outcome[0] == "opened cpu"


@pytest.mark.slow
def test_a_missing_library_is_named_and_another_runtime_is_tried(open_auto, hip_stand_in, tmp_path):
    needed = link(tmp_path / "away/libhsa-gone.so.1", "int hsa;", "-soname=libhsa-gone.so.1")
    link(tmp_path / "opt/rocm/lib/libamdhip64.so", "", needed)
    message = open_auto()[0]
    assert "libhsa-gone.so.1: cannot open shared object file" in message
    assert "Install libhsa-gone.so.1, or add its folder to LD_LIBRARY_PATH" in message
    assert "older than ROCm 6" in open_auto(LD_LIBRARY_PATH=needed.parent)[0]

    shutil.copytree(Path(hip_stand_in()["ROCM_PATH"], "lib"), tmp_path / "usr/lib64")
    assert open_auto()[0] == "opened hip"
    assert "libhsa-gone" in open_auto(ROCM_PATH="opt/rocm")[0]


@pytest.mark.slow
def test_a_libstdcxx_that_is_too_old_gets_a_cure_that_works(open_auto, tmp_path):
    newer = tmp_path / "opt/rocm/lib/libstdc++.so.6"
    (tmp_path / "versions").write_text("GLIBCXX_9.9 { global: newer; };")
    link(newer, "int newer;", "-soname=libstdc++.so.6", f"--version-script={tmp_path / 'versions'}")
    source = "extern int newer; int hipGetDevicePropertiesR0600(void) { return newer; }"
    link(newer.with_name("libamdhip64.so"), source, newer)
    message = open_auto(ALREADY_LOADED="libstdc++.so.6")[0]
    assert "version `GLIBCXX_9.9' not found" in message
    assert f"Run with LD_PRELOAD={newer}, which" in message

    load = "from cktune.devices.hip_runtime import load_runtime; load_runtime()"
    env = {"PYTHONPATH": str(ROOT), "ROCM_PATH": str(newer.parents[1]), "LD_PRELOAD": str(newer)}
    subprocess.run([sys.executable, "-c", load], env=env, check=True)


@pytest.mark.slow
def test_a_worker_reaches_the_real_runtime_at_once_or_by_the_cure(cli, real_rocm):
    """A worker has loaded the system's libstdc++ with NumPy, and conda-forge's runtime may need a newer."""
    env = {"ROCM_PATH": real_rocm, "HIP_VISIBLE_DEVICES": "-1"}
    said = cli("check", "--device", "hip", env=env, status=2).stderr
    if cure := re.search(r"LD_PRELOAD=(\S+),", said):
        said = cli("check", "--device", "hip", env=env | {"LD_PRELOAD": cure[1]}, status=2).stderr
    assert "The HIP runtime finds no GPU" in said
