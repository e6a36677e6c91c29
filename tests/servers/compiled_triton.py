"""A user's Triton kernel that Triton really compiles, for gfx942, on a machine with no GPU.

Only the driver is stood in for: it loads nothing, and a launch is Triton's interpreter.
"""

import os
import time
from contextlib import suppress
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpretedFunction

from cktune.custom import function


@triton.constexpr_function
def while_compiling(fault):
    # Triton refuses a kernel whose functions name a built-in function that it does not know.
    if fault == "crashes the compiler":
        __import__("os").abort()
    if fault == "hangs the compiler":
        __import__("time").sleep(600)
    return fault != "does not compile"


@triton.jit
def double(x, y, n, FAULT: tl.constexpr):
    tl.static_assert(while_compiling(FAULT))
    at = tl.arange(0, 64)
    tl.store(y + at, 2 * tl.load(x + at, at < n) + ((at == 7) & (FAULT == "one element")), at < n)


def launcher(source, metadata):
    def launch(*arguments):
        if arguments[-1] == "hangs":
            time.sleep(600)
        InterpretedFunction(double.fn)[(1,)](*arguments[-4:])

    return launch


def note_compile(*, cache_hit, **_):
    with open("compiles", "a") as log:  # noqa: PTH123
        log.write(f"{os.getpid()} {cache_hit}\n")


triton.knobs.compilation.listener = note_compile
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("hip", "gfx942", 64),
        launcher_cls=launcher,
        utils=SimpleNamespace(
            load_binary=lambda *_: (1, 1, 37, 2, 1024),
            get_device_properties=lambda device: {"max_shared_mem": 65536},
        ),
    )
)


def run(x, *, fault):
    y = torch.empty_like(x)
    # A user's own handler must not catch the stop at a kernel that is yet to be compiled.
    with suppress(Exception):
        double[(1,)](x, y, len(x), fault)
    if fault == "raises":
        raise RuntimeError("no good")
    return y


FAULTS = ["none", "does not compile", "crashes the compiler", "hangs the compiler", "raises", "hangs"]
OPERATOR = function(
    "double",
    run,
    inputs=lambda rng, n: {"x": torch.rand(n)},
    reference=lambda x: 2 * x,
    space={"fault": [*FAULTS, "one element", "also none"]},
)
