"""gemm's torch provider. What PyTorch's CPU build lacks is held to its checks of CUDA's arguments."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cktune.core.params import Params
from cktune.devices.device import LaunchError
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator, implementation_of
from cktune.spec.problem import make_problem
from cktune.spec.python import Inspection
from cktune.workers.inspection import inspect_providers
from cktune.workloads.selection import Selection
from tests.operators.python_plans import draw, run_plan, share_outside
from tests.operators.test_torch_provider import both_modes, needs_torch

GEMM = find_operator("gemm")
TORCH = implementation_of(GEMM, "torch")
HOPPER = find_target("sm_90")


def problem_of(size, dtype=None, **options):
    return make_problem(GEMM, dict(zip("mnk", map(int, size.split("x")), strict=True)), dtype, options)


@needs_torch
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("bf16", {}),
        ("fp16", {"bias": True}),
        ("bf16", {"quant": "fp8_channel", "bias": True}),
        ("bf16", {"quant": "fp8_channel", "scale_per": "tensor"}),
    ],
    ids=str,
)
def test_each_call_passes_the_check(passes, device, dtype, options):
    passes("gemm", device, provider="torch", sizes=["1x48x128", "19x144x512"], dtype=dtype, options=options)


@needs_torch
def test_int8_passes_with_its_rows_padded_in_the_call_or_before_it(passes, device):
    chosen = {"provider": "torch", "options": {"quant": "int8", "bias": True}}
    params = {"mode": ["eager"], "x_ready": [False, True]}
    assert len(passes("gemm", device, sizes=["16x24x4096", "17x24x48"], params=params, **chosen)) == 3
    assert both_modes(passes("gemm", device, sizes=["3x24x48"], **chosen))


@needs_torch
def test_the_bounds_for_cublas_fail_one_missing_product():
    problem = problem_of("16x256x8192")
    inputs, tensors = draw(GEMM, problem, HOPPER)
    plan, bounds = (
        TORCH.plan(problem, TORCH.config(), HOPPER),
        TORCH.coarser_reference(problem, inputs, HOPPER),
    )
    assert share_outside(run_plan(plan, tensors)["out"], bounds["out"]) == 0
    tensors["w"][:, -1] = 0
    assert share_outside(run_plan(plan, tensors)["out"], bounds["out"]) > 0


@pytest.mark.parametrize(("arch", "is_allowed"), [("sm_90", True), ("gfx942", False)])
def test_only_cublas_may_add_the_parts_of_k_in_16_bits(arch, is_allowed):
    problem, bf16 = problem_of("16x128x4096"), GEMM.tensors(problem_of("1x8x8"), HOPPER)["out"].numpy
    inputs = {
        name: each.astype(bf16) for name, each in GEMM.inputs(problem, np.random.default_rng(0)).items()
    }
    total = np.zeros((len(inputs["x"]), problem.n), bf16)
    for x, w in zip(*(np.hsplit(inputs[name].astype(np.float32), 32) for name in ("x", "w")), strict=True):
        total = total + (x @ w.T).astype(bf16)
    bounds = TORCH.coarser_reference(problem, inputs, find_target(arch))["out"]
    assert np.all((bounds.low.astype(bf16) <= total) & (total <= bounds.high.astype(bf16))) == is_allowed


@pytest.fixture
def cublas(monkeypatch):
    """Replaces the scaled GEMMs with PyTorch's checks of their arguments, and cuBLAS's reading of scales."""
    torch = pytest.importorskip("torch")
    from torch._subclasses import FakeTensorMode

    called = []

    def multiply(real, x, w, x_scale, w_scale, arguments, keywords):
        with FakeTensorMode():
            on_gpu = [
                torch.empty_strided(a.shape, a.stride(), dtype=a.dtype, device="cuda")
                if torch.is_tensor(a)
                else a
                for a in arguments
            ]
            dtype = real(*on_gpu, **keywords).dtype
        called.append(real.__name__)
        (m, k), n = x.shape, w.shape[1]
        if len(w_scale) == 1 and k > 128:
            return (x.float() @ w.float() * x_scale * w_scale).to(dtype)
        # cuBLAS gets only addresses, and assumes these strides.
        assert m % 4 == 0
        blocks = k // 128
        by_row = x_scale.as_strided((m, blocks), (1, m)).repeat_interleave(128, 1)
        by_block = w_scale.as_strided((blocks, -(-n // 128)), (1, -(-blocks // 4) * 4))
        by_block = by_block.repeat_interleave(128, 0).repeat_interleave(128, 1)[:, :n]
        return ((x.double() * by_row) @ (w.double() * by_block)).to(dtype)

    old, new = torch._scaled_mm, torch.nn.functional.scaled_mm
    monkeypatch.setattr(torch, "_scaled_mm", lambda *a, **k: multiply(old, *a[:4], a, k))
    monkeypatch.setattr(torch.nn.functional, "scaled_mm", lambda *a, **k: multiply(new, *a[:3], a[4], a, k))
    return called


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "options", "config", "call"),
    [
        ("1x144x512", {"quant": "fp8_block"}, {}, "_scaled_mm"),
        ("1x144x512", {"quant": "fp8_block"}, {"x_ready": True}, "_scaled_mm"),
        ("16x256x1024", {"quant": "fp8_block", "bias": True}, {}, "_scaled_mm"),
        ("16x256x1024", {"quant": "fp8_block"}, {"x_ready": True}, "_scaled_mm"),
        ("19x256x768", {"quant": "fp8_block"}, {}, "scaled_mm"),
        ("3x128x128", {"quant": "fp8_block"}, {"x_ready": True}, "scaled_mm"),
        ("1x48x256", {"quant": "fp8_channel"}, {"fast_accum": True}, "_scaled_mm"),
        ("5x48x256", {"quant": "fp8_channel", "scale_per": "tensor"}, {}, "_scaled_mm"),
    ],
    ids=str,
)
def test_the_scales_are_where_cublas_reads_them(cublas, size, options, config, call):
    problem, config = problem_of(size, **options), TORCH.config(**config)
    assert not TORCH.unsupported(problem, HOPPER) and not TORCH.invalid(problem, config, HOPPER)
    inputs, tensors = draw(GEMM, problem, HOPPER)
    out = run_plan(TORCH.plan(problem, config, HOPPER), tensors)["out"]
    assert cublas == [call] and out.shape == (problem.m, problem.n) and out.is_contiguous()
    assert share_outside(out, TORCH.coarser_reference(problem, inputs, HOPPER)["out"]) == 0


@pytest.mark.parametrize(
    ("arch", "options", "reason"),
    [
        ("gfx90a", {"quant": "fp8_channel"}, "no fp8 GEMM on gfx90a"),
        ("gfx1100", {"quant": "fp8_block"}, "no fp8 GEMM on gfx1100"),
        ("sm_80", {"quant": "fp8_channel"}, "no fp8 GEMM on sm_80"),
        ("gfx942", {"quant": "fp8_block"}, "only on sm_90"),
        ("sm_100", {"quant": "fp8_block"}, "only on sm_90"),
        ("gfx942", {"quant": "fp8_channel", "dtype": "fp16"}, "only bf16"),
        ("gfx942", {"quant": "fp8_channel", "x_fp8": "ocp"}, "Use x_fp8=chip"),
        ("gfx950", {"quant": "fp8_channel", "weight_fp8": "fnuz"}, "Use weight_fp8=ocp"),
        ("sm_90", {"quant": "fp8_channel"}, "n to be a multiple of 16"),
    ],
)
def test_it_says_where_pytorch_has_no_such_call(arch, options, reason):
    assert reason in TORCH.unsupported(problem_of("4x136x256", **options), find_target(arch))


@pytest.mark.parametrize(
    ("k", "torch", "cuda", "needed"),
    [(512, "2.9.1+cu130", "13.0", None), (768, "2.9.1", "13.0", "2.10"), (512, "2.11.0", "12.8", "2.9")],
)
def test_a_release_without_block_scales_is_left_out_with_the_reason(k, torch, cuda, needed):
    def inspect(implementation, problems):
        return Inspection("", dict.fromkeys(problems, Params(torch=torch, cuda=cuda)))

    runner = SimpleNamespace(description=SimpleNamespace(target=HOPPER), import_packages=len, inspect=inspect)
    selection = Selection(GEMM, [f"4x128x{k}"], options={"quant": "fp8_block"}, provider="native,torch")
    said = []
    (selection,) = inspect_providers([selection], [runner], said.append)
    assert len(selection.require_support(selection.problems()[0], HOPPER)) == (1 if needed else 2)
    assert [f"needs PyTorch {needed} or later, built for CUDA 12.9" in line for line in said] == [
        True
    ] * bool(needed)


def test_a_config_that_cublas_has_no_kernel_for_is_a_launch_error_that_says_so(monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasLtMatmul(...)`")

    monkeypatch.setattr(pytest.importorskip("torch"), "_scaled_mm", refuse)
    problem = problem_of("1x48x128", quant="fp8_channel", bias=True)
    with pytest.raises(LaunchError, match=r"no kernel for this config at this size \(CUBLAS_STATUS_NOT_SUPP"):
        run_plan(TORCH.plan(problem, TORCH.config(fast_accum=True), HOPPER), draw(GEMM, problem, HOPPER)[1])


def test_a_users_file_may_build_on_the_provider():
    """Its `inputs` is not an operator's method of that name, and must not be held to that one's result."""
    deepgemm = implementation_of(GEMM, str(Path(__file__).parents[2] / "benchmarks/gemm_peers/deepgemm.py"))
    problem = problem_of("1x256x512", quant="fp8_block")
    plan = deepgemm.plan(problem, deepgemm.baseline(problem, HOPPER), HOPPER)
    assert plan.layout.buffers == {"x_held": 4 * 512, "x_scale_held": 4 * 4 * 4}
