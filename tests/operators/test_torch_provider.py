"""The torch provider, through the product's own check."""

import copy
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import pytest

from cktune.devices.targets import find_target
from cktune.operators.fused_moe.torch import fused_moe
from cktune.operators.registry import BUILT_IN, find_operator, implementation_of
from cktune.operators.topk.torch import topk
from cktune.spec.problem import make_problem
from tests.operators.routers import DEEPSEEK_V3, ROUTERS
from tests.operators.test_fused_moe_options import EVERYTHING, GPT_OSS, LLAMA_4, NEMOTRON, SHARDED

EAGER = {"params": {"mode": ["eager"]}}
MOE_SIZE = "19x272x144x3x2"


def needs_torch(test):
    """Such a test is slow too, since its workers import PyTorch."""
    return pytest.mark.slow(pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")(test))


@pytest.fixture
def moe_device(device):
    if device.startswith("hip"):
        pytest.skip("PyTorch's grouped GEMM waits for an AMD GPU")
    return "cpu:sm_90" if device == "cpu" else device


def computed_by(name, compute):
    """The operator, with the torch provider as its only one, running `compute`."""
    operator = copy.copy(find_operator(name))
    implementation = copy.copy(implementation_of(operator, "torch"))
    implementation.compute = compute
    operator.implementations = (implementation,)
    return operator


def both_modes(results):
    return {result.config.mode for result in results} == {"eager", "compiled"}


def failures(results):
    return [result for result in results if not result.passed]


@needs_torch
@pytest.mark.parametrize(
    "selection",
    [
        {},
        {"dtype": "fp16", "options": {"rounding": "nearest"}},
        {"options": {"out": "fp8"}},
        {"sizes": ["29x56"], "options": {"x_stride": 61, "y_stride": 59}},
    ],
    ids=str,
)
def test_smoothquant(passes, device, selection):
    passes("smoothquant", device, provider="torch", **selection, **EAGER)


@needs_torch
def test_smoothquant_to_the_other_fp8(passes):
    passes("smoothquant", "cpu:sm_90", provider="torch", sizes=["29x56"], options={"out": "fp8"}, **EAGER)


@needs_torch
@pytest.mark.parametrize(
    "selection",
    [
        {},
        {"dtype": "fp16", "options": {"style": "interleaved", "kv_heads": 2}},
        {"options": {"rotary_dim": 4, "kv_heads": 1}},
        {"options": {"rotary_dim": 2, "style": "interleaved"}},
        {
            "sizes": ["13x7x36"],
            "options": {"kv_heads": 2, "q_stride": 397, "k_stride": 397, "table_stride": 37},
        },
        {
            "sizes": ["13x7x36"],
            "options": {
                "q_head_stride": 50,
                "q_stride": 397,
                "table_dtype": "fp32",
                "position_dtype": "int32",
            },
        },
    ],
    ids=str,
)
def test_rotary(passes, device, selection):
    passes("rotary", device, provider="torch", **selection, **EAGER)


@needs_torch
@pytest.mark.parametrize(
    "selection",
    [
        {},
        {"dtype": "fp32", "options": {"activation": "softmax"}},
        {"dtype": "fp16", "options": {"activation": "sigmoid", "renormalize": True}},
        {"sizes": ["21x120x8"], "options": {"x_stride": 123, "out_stride": 11}},
        {"sizes": ["21x256x8"], "dtype": "fp32", "options": DEEPSEEK_V3},
    ],
    ids=str,
)
def test_topk_has_only_its_known_faults(check, device, selection):
    assert failures(check("topk", device, provider="torch", **selection, **EAGER)) == []


def stable_top(x, k):
    # These keys are equal for NaNs of either sign, and for the two zeros.
    keys = x.double().nan_to_num(3e300, 2e300, -2e300) + 0.0
    indices = keys.argsort(dim=1, descending=True, stable=True)[:, :k]
    return x.gather(1, indices), indices


@pytest.fixture(scope="module")
def stable_topk():
    """The tests share one operator, since each new one has its workers import PyTorch again."""
    return computed_by("topk", partial(topk, top_of=stable_top))


@needs_torch
@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("activation", ["none", "softmax", "sigmoid"])
def test_topk_s_known_faults_hide_nothing_but_the_order_of_ties(
    passes, device, stable_topk, activation, renormalize, dtype
):
    options = {"activation": activation, "renormalize": renormalize}
    passes(stable_topk, device, dtype=dtype, options=options, **EAGER)


@needs_torch
@pytest.mark.parametrize("name", ["DeepSeek-V2", "DeepSeek-V4"])
def test_topk_s_known_faults_hide_nothing_in_a_router(passes, device, stable_topk, name):
    size, dtype, options = ROUTERS[name]
    passes(stable_topk, device, sizes=[size], dtype=dtype, options=options, **EAGER)


@needs_torch
@pytest.mark.parametrize("gating", ["gate_up", "gate_only"])
@pytest.mark.parametrize("activation", ["silu", "gelu"])
def test_fused_moe(passes, moe_device, gating, activation):
    options = {"gating": gating, "activation": activation}
    sizes = [*find_operator("fused_moe").check_sizes, "1x16x16x1x1", "40x512x256x70x8"]
    passes("fused_moe", moe_device, provider="torch", sizes=sizes, options=options, **EAGER)


@needs_torch
@pytest.mark.parametrize(
    "options", [GPT_OSS, NEMOTRON | LLAMA_4, EVERYTHING, {"limit": 2} | SHARDED], ids=str
)
def test_fused_moe_with_the_options_of_models(passes, moe_device, options):
    sizes = ["1x16x16x1x1", "19x272x144x3x2"]
    passes("fused_moe", moe_device, provider="torch", sizes=sizes, options=options, **EAGER)


def moe_with_another_slot(expert, topk_ids, topk_weights, **rest):
    from torch.nn.functional import pad

    return fused_moe(
        topk_ids=pad(topk_ids, (0, 1), value=expert), topk_weights=pad(topk_weights, (0, 1), value=1), **rest
    )


@needs_torch
@pytest.mark.parametrize("expert", [-1, 3])
def test_an_expert_out_of_range_adds_nothing(passes, moe_device, expert):
    operator = computed_by("fused_moe", partial(moe_with_another_slot, expert))
    passes(operator, moe_device, sizes=[MOE_SIZE], **EAGER)


def moe_with_one_weight_off(topk_weights, **rest):
    weights = topk_weights.clone()
    weights[-1, 0] *= 1.05
    return fused_moe(topk_weights=weights, **rest)


def moe_without_one_column(w1, **rest):
    w1 = w1.clone()
    w1[-1, :, -1] = 0
    return fused_moe(w1=w1, **rest)


@needs_torch
@pytest.mark.parametrize("compute", [moe_with_one_weight_off, moe_without_one_column])
def test_the_moe_s_wider_bounds_fail_a_small_fault(check, moe_device, compute):
    results = check(computed_by("fused_moe", compute), moe_device, sizes=[MOE_SIZE], **EAGER)
    assert [result.status for result in results] == ["wrong"]


@needs_torch
@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("smoothquant", "37x208", {"rounding": "nearest"}),
        ("smoothquant", "5x14320", {"out": "fp8"}),
        ("smoothquant", "13x1152", {"out": "fp8_ocp", "group": 128, "smooth": False, "out_max": 224}),
        ("rotary", "13x7x36", {"kv_heads": 2, "rotary_dim": 32, "style": "interleaved", "q_stride": 397}),
        ("topk", "21x120x8", {"activation": "softmax"}),
        ("topk", "21x120x8", {"activation": "sigmoid", "renormalize": True}),
    ],
    ids=str,
)
def test_compiled(check, device, name, size, options):
    results = check(name, device, provider="torch", sizes=[size], options=options)
    assert both_modes(results) and failures(results) == []


@needs_torch
def test_compiled_moe(passes, moe_device):
    assert both_modes(passes("fused_moe", moe_device, provider="torch", sizes=[MOE_SIZE], options=EVERYTHING))


@needs_torch
def test_more_sizes_than_dynamo_recompiles_for(check, device):
    results = check("topk", device, provider="torch", sizes=[f"{rows}x8x2" for rows in range(2, 13)])
    assert len(results) == 22 and failures(results) == []


@needs_torch
def test_compiled_never_runs_eager(cli, device):
    words = ("check", "topk", "--provider", "torch", "--sizes", "4x8x2", "--device", device)
    done = cli(*words, env={"TORCHDYNAMO_DISABLE": "1"}, status=1)
    assert "torch.compile is turned off" in " ".join((done.stdout + done.stderr).split())


@needs_torch
def test_only_workers_import_torch_and_that_starts_nothing():
    script = f"""
import sys, threading
from cktune.api.build import candidates_of
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.workloads.selection import Selection

for name in {BUILT_IN}:
    candidates = list(candidates_of(Selection(find_operator(name), provider="torch"), find_target("sm_90")))
    assert candidates and all(candidate.plan.call for candidate in candidates)
assert "torch" not in sys.modules
candidates[0].implementation.modules()
from torch._inductor.async_compile import maybe_warm_pool
maybe_warm_pool()
assert threading.active_count() == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("arch", "dtype", "experts", "reason"),
    [
        ("gfx942", "bf16", 8, "except on sm_90"),
        ("sm_80", "bf16", 8, "except on sm_90"),
        ("sm_120", "bf16", 8, "except on sm_90"),
        ("sm_90", "fp16", 8, "except in bf16"),
        ("sm_90", "bf16", 1024, "at most 1023 experts"),
    ],
)
def test_the_moe_says_where_it_cannot_be_queued(arch, dtype, experts, reason):
    operator = find_operator("fused_moe")
    size = {"tokens": 4, "hidden": 32, "intermediate": 32, "experts": experts, "topk": 2}
    problem = make_problem(operator, size, dtype)
    assert reason in implementation_of(operator, "torch").unsupported(problem, find_target(arch))
