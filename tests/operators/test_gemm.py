"""The dense GEMM: its reference against plain NumPy, and its kernels against the reference."""

import numpy as np
import pytest

from cktune.bench.cases import make_cases
from cktune.core.errors import InputError
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.gemm.definition import OPERATOR
from cktune.spec.tensor import DTYPES
from cktune.store.files import SWEEPS
from cktune.workloads.selection import Selection
from tests.operators.test_fused_moe import sweep_of

FORMATS = ("none", "int8", "fp8_channel", "fp8_block")
NATIVE = OPERATOR.implementations[0]


def problem_of(size, dtype=None, **options):
    return Selection(OPERATOR, [size], dtype, options).problems()[0]


def dequantized(problem, case, target):
    """x, w and the bias in float64, as the device fills them."""
    tensors = OPERATOR.tensors(problem, target)
    whole = {name: np.resize(array, tensors[name].shape).astype(float) for name, array in case.inputs.items()}
    x, w = whole["x"], whole["w"]
    if problem.quant == "fp8_block":
        x = x * whole["x_scale"].repeat(128, axis=1)
        w = w * whole["w_scale"].repeat(128, axis=0).repeat(128, axis=1)[: problem.n]
    elif problem.quant != "none":
        x, w = x * whole["x_scale"][:, None], w * whole["w_scale"].reshape(-1, 1)
    return x, w, whole.get("bias", 0)


def accepts(problem, case, out):
    low, high = (
        np.resize(bound.astype(float), out.shape)
        for bound in (case.bounds["out"].low, case.bounds["out"].high)
    )
    out = out.astype(DTYPES[problem.dtype]).astype(float)
    return bool(np.all((low <= out) & (out <= high) | np.isnan(low) & np.isnan(out)))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        *(("bf16", {"quant": quant, "bias": True}) for quant in FORMATS),
        ("fp16", {}),
        ("fp16", {"quant": "fp8_channel", "scale_per": "tensor", "weight_fp8": "fnuz", "x_fp8": "ocp"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("size", ["3x24x128", "70x296x4352"])
def test_the_reference_is_the_product_whether_or_not_rows_repeat(size, dtype, options):
    problem, target = problem_of(size, dtype, **options), find_target("gfx942")
    for case in make_cases(OPERATOR, problem, target, seed=0):
        x, w, bias = dequantized(problem, case, target)
        assert accepts(problem, case, x @ w.T + bias), case.edge


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
@pytest.mark.parametrize("quant", FORMATS)
def test_at_a_real_width_one_lost_column_or_one_row_s_lost_step_fails(quant, arch):
    problem, target = problem_of("16x576x8192", quant=quant), find_target(arch)
    case = make_cases(OPERATOR, problem, target, seed=0)[0]
    x, w, _ = dequantized(problem, case, target)
    right = x @ w.T
    assert accepts(problem, case, right)
    assert not accepts(problem, case, right - np.outer(x[:, 777], w[:, 777]))
    right[5] -= w[:, -16:] @ x[5, -16:]
    assert not accepts(problem, case, right)


def test_int8_products_that_are_added_in_fp32_fail():
    problem, target = problem_of("2x8x8192", quant="int8"), find_target("gfx942")
    case = make_cases(OPERATOR, problem, target, seed=0)[2]
    x, w = (case.inputs[name].astype(np.int64) for name in ("x", "w"))
    steps = (x[:, None] * w).reshape(2, 8, -1, 32).sum(axis=3)
    scales = case.inputs["x_scale"] * case.inputs["w_scale"].T
    assert accepts(problem, case, steps.sum(axis=2) * scales)
    assert not accepts(problem, case, steps.astype(np.float32).cumsum(axis=2)[..., -1] * scales)


@pytest.mark.parametrize(
    ("size", "options", "reason"),
    [
        ("1x12x64", {}, "n must be a multiple of 8, and k of 8"),
        ("1x16x72", {"quant": "int8"}, "and k of 16"),
        ("1x16x192", {"quant": "fp8_block"}, "and k of 128"),
        ("1x16x131072", {"quant": "int8"}, "could overflow"),
        ("1x16x64", {"quant": "int8", "x_fp8": "ocp"}, "x_fp8 is only for"),
        ("1x16x128", {"quant": "fp8_block", "scale_per": "tensor"}, "scale_per is only for"),
    ],
)
def test_a_problem_that_cannot_run_is_refused_with_the_rule(size, options, reason):
    with pytest.raises(InputError, match=reason):
        problem_of(size, **options)


@pytest.mark.parametrize("quant", FORMATS)
def test_the_baseline_is_valid_everywhere_and_every_row_count_has_rivals(quant):
    selection = Selection(OPERATOR, [f"{m}x2176x7168" for m in (1, 48, 512, 4096)], options={"quant": quant})
    for target in map(find_target, (*PRECOMPILED, "sm_80", "sm_89", "sm_90")):
        for problem in selection.problems():
            assert NATIVE.invalid(problem, NATIVE.baseline(problem, target), target) is None
            assert len(selection.spaces[0].choose(problem, target).configs) > 2, (target.arch, problem.m)


def test_a_large_batch_cannot_take_the_split_of_a_small_one():
    target, config = find_target("gfx942"), NATIVE.config(split_k=8)
    assert NATIVE.invalid(problem_of("16x7168x2048"), config, target) is None
    assert "at most 16 MiB" in NATIVE.invalid(problem_of("1024x7168x2048"), config, target)


def test_a_ragged_last_block_of_k_has_a_scale_too():
    ragged = problem_of("4x16x256", quant="fp8_block").replace(k=160)
    assert OPERATOR.tensors(ragged, find_target("gfx942"))["x_scale"].shape == (4, 2)


@pytest.mark.slow
def test_every_config_agrees_with_numpy(passes, device):
    # By its path, the shipped sweep also gives the configs that this size would make wasteful.
    results = passes("gemm", device, sizes=["19x72x384"], sweep=SWEEPS / "gemm.toml")
    assert {result.config.split_k for result in results} == {1, 2, 4, 8}


MFMA = {"block_m": 16, "block_n": 32, "block_k": 256, "warp_per_block_n": 2, "warp_per_block_k": 2}
WMMA = MFMA | {"warp_tile": "16x16x16"}
WGMMA = {"block_m": 64, "warp_per_block_m": 4, "warp_per_block_n": 1, "warp_tile": "64xNx16"}
IN_PARTS = {"split_k": 3, "group_m": 2, "chiplets": 2}
CHIPS = {
    "gfx90a": MFMA,
    "gfx942": MFMA,
    "gfx950": MFMA,
    "gfx1100": WMMA,
    "gfx1201": WMMA,
    "sm_80": WMMA,
    "sm_90": WGMMA,
}


@pytest.mark.slow
@pytest.mark.parametrize("arch", CHIPS)
@pytest.mark.parametrize("quant", FORMATS)
def test_every_format_on_every_kind_of_chip(passes, tmp_path, arch, quant):
    """The baseline takes K whole, and the other config in three parts. Neither's tile divides the size."""
    size = "35x136x384" if quant == "fp8_block" else "35x136x432"
    sweep, options = sweep_of(tmp_path, CHIPS[arch] | IN_PARTS), {"quant": quant, "bias": True}
    assert len(passes("gemm", f"cpu:{arch}", sizes=[size], sweep=sweep, options=options)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "config"),
    [
        ("gfx942", MFMA | {"block_n": 96}),
        ("gfx1201", WMMA | {"block_n": 96, "warp_per_block_k": 1, "block_k": 128}),
        ("sm_90", WGMMA | {"block_n": 80, "split_k": 2}),
        ("sm_90", WGMMA | {"block_n": 192}),
    ],
    ids=str,
)
def test_a_wave_s_columns_may_lie_in_two_blocks_of_scales(passes, tmp_path, arch, config):
    sweep, options = sweep_of(tmp_path, config), {"quant": "fp8_block"}
    assert len(passes("gemm", f"cpu:{arch}", sizes=["19x392x256"], sweep=sweep, options=options)) == 2


def test_a_wave_s_columns_may_not_lie_in_three_blocks_of_scales():
    problem, config = problem_of("64x2176x256", quant="fp8_block"), NATIVE.config(**WGMMA, block_n=176)
    assert "within 2 blocks of 128" in NATIVE.invalid(problem, config, find_target("sm_90"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "size", "options"),
    [
        ("sm_80", "3x8x8", {}),
        ("sm_80", "17x24x72", {}),
        ("gfx942", "3x24x256", {"quant": "fp8_block", "x_fp8": "ocp"}),
        ("gfx942", "3x24x48", {"quant": "fp8_channel", "scale_per": "tensor", "weight_fp8": "fnuz"}),
        ("gfx90a", "3x24x48", {"quant": "fp8_channel", "x_fp8": "ocp", "weight_fp8": "fnuz"}),
    ],
    ids=str,
)
def test_odd_numbers_of_chunks_and_each_kind_of_fp8(passes, arch, size, options):
    passes("gemm", f"cpu:{arch}", sizes=[size], dtype="fp16", options=options, max_configs=1)


@pytest.mark.slow
def test_int8_parts_beyond_what_fp32_holds_are_added_exactly(passes, tmp_path):
    sweep = sweep_of(tmp_path, MFMA | {"split_k": 5})
    assert len(passes("gemm", "cpu:gfx942", sizes=["2x8x20480"], sweep=sweep, options={"quant": "int8"})) == 2
