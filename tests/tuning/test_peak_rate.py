"""A study's peak rate is that of the type that its problem multiplies in."""

from contextlib import closing
from dataclasses import replace

import pytest

from cktune.build.toolchains import find_toolchain
from cktune.core.records import Timing
from cktune.devices.discovery import open_device
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.spec.problem import make_problem
from cktune.tuning.run_log import RunLog

SIZE = {"tokens": 4, "hidden": 256, "intermediate": 128, "experts": 2, "topk": 1}


@pytest.mark.parametrize(
    ("arch", "quant", "tflops"),
    [
        ("gfx942", "none", 1307.4),
        ("gfx942", "fp8_block", 2614.8),
        ("gfx942", "mxfp4_a4", 1307.4),
        ("gfx90a", "fp8_channel", 191.5),
        ("gfx950", "mxfp4_a4", 10_000),
        ("gfx950", "mxfp4", 2500),
        ("gfx950", "int4", 2500),
        ("gfx1200", "fp8_block", None),
    ],
)
def test_the_log_has_the_peak_of_the_activations_type(tmp_path, arch, quant, tflops):
    operator, target = find_operator("fused_moe"), find_target(arch)
    native, problem = operator.implementations[0], make_problem(operator, SIZE, options={"quant": quant})
    device = replace(open_device(f"cpu:{arch}").description, target=target)
    toolchain = find_toolchain("tile", target, host=True)
    with closing(RunLog(tmp_path, device, Timing("host", "warm"), 0, lambda _: toolchain)) as log:
        history = log.open_study(operator, native, problem, [native.baseline(problem, target)], 1.0, None)
    assert history.study.peak_tflops == tflops
