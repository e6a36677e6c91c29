"""A stand-in libamdhip64.so, so that tests can drive the real hip-python with no GPU.

The library is a row of stubs that call into `runtime.py`. Its times are made up; everything else is held to
the real code objects.
"""

import os
import platform
import subprocess
from pathlib import Path

from cktune.bench import harness
from cktune.build.builder import Builder
from cktune.build.clang import zig
from cktune.devices.targets import find_target
from cktune.store.files import KERNELS
from tests.hip_stand_in.runtime import CALLS

ROOT = Path(__file__).resolve().parents[2]

_PRELUDE = """
int PyGILState_Ensure(void);
void PyGILState_Release(int);
int PyRun_SimpleStringFlags(const char *, void *);
int (*stand_in_dispatch)(int, long *);

static int dispatch(int call, long *arguments) {
    if (!stand_in_dispatch) {
        int state = PyGILState_Ensure();
        PyRun_SimpleStringFlags("import tests.hip_stand_in.runtime as stand_in; stand_in.attach()", 0);
        PyGILState_Release(state);
    }
    return stand_in_dispatch(call, arguments);
}
"""


def build_library(folder):
    # Every call that cktune makes takes only integers and pointers, eleven at most.
    names = [f"a{i}" for i in range(11)]
    signature = ", ".join(f"long {name}" for name in names)
    stubs = (
        f"int {call}({signature}) {{ return dispatch({number}, (long[]){{{', '.join(names)}}}); }}\n"
        for number, call in enumerate(CALLS)
    )
    (folder / "lib").mkdir()
    (folder / "stubs.c").write_text(_PRELUDE + "".join(stubs))
    target = f"--target={platform.machine()}-linux-gnu"
    subprocess.run(
        [zig(), "clang", target, "-fPIC", "-c", "stubs.c", "-o", "stubs.o"], cwd=folder, check=True
    )
    subprocess.run(
        [zig(), "ld.lld", "-shared", "stubs.o", "-o", "lib/libamdhip64.so"], cwd=folder, check=True
    )


def environment(folder, candidates=(), archs=("gfx942",), **settings):
    """For a process that is to see one GPU for each of `archs`, able to run `candidates`.

    The stand-in computes with the host build of the kernel that is launched, so those are built here.
    `settings` are the HIP_STAND_IN_* variables that runtime.py reads.
    """
    kernels = [*harness.all_kernels(), *(k for candidate in candidates for k in candidate.plan.kernels)]
    for arch in set(archs):
        with Builder(find_target(arch), host=True) as builder:
            builder.request(kernels)
            for kernel in kernels:
                builder.get(kernel)
    sources = {*KERNELS.glob("*/*.hip"), *(kernel.source for kernel in kernels)}
    return {
        "ROCM_PATH": str(folder),
        "LD_LIBRARY_PATH": str(folder / "lib"),
        "PYTHONPATH": str(ROOT),
        "HIP_STAND_IN_ARCHS": ",".join(archs),
        # Runs notice each other by bus address, so tests that run side by side need cards of their own.
        "HIP_STAND_IN_DOMAIN": str(os.getpid()),
        "HIP_STAND_IN_SOURCES": os.pathsep.join(map(str, sources)),
        **{f"HIP_STAND_IN_{name.upper()}": str(value) for name, value in settings.items()},
    }
