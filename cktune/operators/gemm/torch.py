"""Runs gemm with PyTorch's own call for each format, and so with hipBLASLt or cuBLAS."""

import copy
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from packaging.version import Version

from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Plan, PythonCall
from cktune.core.target import Target
from cktune.devices.device import LaunchError
from cktune.operators.gemm.operands import scale_columns, weight_tensors, x_dtype
from cktune.operators.gemm.peers.bounds import reference_for_torch
from cktune.operators.gemm.peers.torch_operands import (
    SCALES_A_LINE,
    Held,
    pad_x,
    padded_rows,
    scales_by_block,
)
from cktune.operators.torch_base import Tensors, TorchImplementation
from cktune.spec.quantization import FP8_BLOCK
from cktune.spec.setting import Setting
from cktune.spec.tensor import DTYPES

_FP8_N_STEP = 16
# No rule says when. On an H100, fast_accum with a bias fails at 1x2176x7168 and runs at 128x2176x7168.
_NO_KERNEL = re.compile(r"(CU|HIP)BLAS_STATUS_NOT_SUPPORTED")
_SWEEP = {"space": [{"mode": ["eager", "compiled"], "fast_accum": [False, True]}]}


def gemm(
    x: Any,
    w: Any,
    quant: str,
    dtype: str,
    m: int,
    rows: int,
    fast_accum: bool,
    x_ready: bool,
    x_scale: Any = None,
    w_scale: Any = None,
    bias: Any = None,
) -> Tensors:
    import torch

    out_dtype = getattr(torch, dtype)
    if quant == "none":
        return {"out": torch.nn.functional.linear(x, w, bias)}
    if quant == "fp8_channel":
        scales = x_scale[:, None], w_scale.view(1, -1)
        return {"out": torch._scaled_mm(x, w.T, *scales, bias, None, out_dtype, fast_accum)}
    if quant == "int8":
        out = torch._int_mm(pad_x(x, rows), w.T)[:m] * x_scale[:, None] * w_scale.T
    else:
        by_block = x_scale if x_ready else scales_by_block(x_scale, rows)
        out = _block_scaled(pad_x(x, rows), w, by_block.T, w_scale, out_dtype)[:m]
    return {"out": (out if bias is None else out + bias).to(out_dtype)}


def _block_scaled(x: Any, w: Any, x_scale: Any, w_scale: Any, out_dtype: Any) -> Any:
    import torch

    if w_scale.shape[1] * FP8_BLOCK == w.shape[1]:
        return torch._scaled_mm(x, w.T, x_scale, w_scale.T, out_dtype=out_dtype)
    # Only the newer call takes the padded lines of scales that cuBLAS reads.
    functional = torch.nn.functional
    by_row, by_block = functional.ScalingType.BlockWise1x128, functional.ScalingType.BlockWise128x128
    return functional.scaled_mm(x, w.T, x_scale, by_row, w_scale.T, by_block, output_dtype=out_dtype)


class TorchGemm(TorchImplementation):
    parameters = (
        *TorchImplementation.parameters,
        Setting("fast_accum", False, "fp8_channel on NVIDIA: whether the sums stay on the tensor cores"),
        Setting("x_ready", False, "whether padding x and transposing its scales are left out of the time"),
    )
    sweep = _SWEEP
    # PyTorch's fp8 GEMM can run none of the operator's own check sizes.
    check_sizes = ("3x48x128", "19x144x512")
    compute = staticmethod(gemm)
    coarser_reference = staticmethod(reference_for_torch)
    releases: Mapping[Problem, Params] = {}
    """The versions of PyTorch and its CUDA, for the problems that need new ones, once a worker has asked."""

    def details(self, problem: Problem, target: Target) -> Params | None:
        import torch

        if problem.quant != "fp8_block" or not torch.version.cuda:
            return None
        return Params(torch=str(torch.__version__), cuda=torch.version.cuda)

    def with_details(self, details: Mapping[Problem, Params]) -> Self:
        informed = copy.copy(self)
        informed.releases = details
        return informed

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if problem.quant == "int8" and not target.matrix:
            return f"hipBLASLt, which PyTorch multiplies int8 with, has no kernels for {target.arch}"
        if problem.quant in ("none", "int8"):
            return None
        if not target.fp8_in_hardware:
            return f"PyTorch has no fp8 GEMM on {target.arch}, which has no fp8 instructions"
        if problem.quant == "fp8_block" and (reason := self._lacks_block_scales(problem, target)):
            return reason
        if problem.weight_fp8 == "fnuz" and target.fp8 != "fnuz":
            return f"PyTorch multiplies no FNUZ weights on {target.arch}. Use weight_fp8=ocp"
        if x_dtype(problem, target) != f"fp8_{target.fp8}":
            return f"PyTorch multiplies only FNUZ fp8 on {target.arch}. Use x_fp8=chip"
        if target.vendor == "amd" and problem.dtype != "bf16":
            return "on AMD, PyTorch's fp8 GEMM with a scale for each row gives only bf16"
        if problem.n % _FP8_N_STEP:
            return f"PyTorch's fp8 GEMM needs n to be a multiple of {_FP8_N_STEP}"
        return None

    def _lacks_block_scales(self, problem: Problem, target: Target) -> str | None:
        if target.arch != "sm_90":
            return "PyTorch has a GEMM with fp8_block's scales only on sm_90"
        least = "2.10" if scale_columns(problem) % SCALES_A_LINE else "2.9"
        found = self.releases.get(problem)
        if found and (_is_before(found.torch, least) or _is_before(found.cuda, "12.9")):
            return (
                f"fp8_block at this k needs PyTorch {least} or later, built for CUDA 12.9 or later, "
                f"and this is {found.torch} for CUDA {found.cuda}"
            )
        return None

    def unsupported_on_cpu(self, problem: Problem) -> str | None:
        return "PyTorch has no CPU GEMM with fp8_block's scales" if problem.quant == "fp8_block" else None

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if config.fast_accum and (problem.quant != "fp8_channel" or target.vendor != "nvidia"):
            return "fast_accum is for fp8_channel on NVIDIA"
        if config.x_ready and problem.quant != "fp8_block" and padded_rows(problem) == problem.m:
            return "the call takes x as it is"
        is_newer_call = problem.quant == "fp8_block" and scale_columns(problem) % SCALES_A_LINE
        if is_newer_call and problem.n % FP8_BLOCK and config.mode != "eager":
            return f"at this k, torch.compile needs n to be a multiple of {FP8_BLOCK}"
        return None

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        is_one_call = problem.quant != "int8" and (problem.quant != "fp8_block" or config.x_ready)
        return "there is nothing around the GEMM to fuse" if is_one_call and config.mode != "eager" else None

    def inputs(self, problem: Problem) -> tuple[str, ...]:
        return "x", *["x_scale"] * (problem.quant != "none"), *weight_tensors(problem)

    def options(self, problem: Problem, target: Target) -> Params:
        dtype = DTYPES[problem.dtype].name
        return Params(quant=problem.quant, dtype=dtype, m=problem.m, rows=padded_rows(problem))

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        call = super().plan(problem, config, target).call
        assert call and call.tensors
        options = Params(self.options(problem, target), fast_accum=config.fast_accum, x_ready=config.x_ready)
        call = replace(call, keywords={**call.keywords, "options": options})
        held = Held.of(problem, target, x_too=config.x_ready)
        layout = held.layout()
        names = (*self.inputs(problem), *(layout.buffers if layout else ()))
        return Plan((), layout=layout, call=PythonCall(_run, {"call": call, "held": held}, names))


def _run(tensors: Tensors, call: PythonCall, held: Held) -> Tensors:
    # The views are made here, since torch.compile may copy a tensor to change its type.
    given = {name: tensors[name] for name in call.tensors or ()}
    try:
        return call.function({**given, **held.views(tensors)}, **call.keywords)
    except RuntimeError as error:
        if not (status := _NO_KERNEL.search(str(error))):
            raise
        raise LaunchError(
            f"PyTorch's GEMM library has no kernel for this config at this size ({status[0]}). "
            "No result was wrong, and the other configs are not affected"
        ) from None


def _is_before(version: str, least: str) -> bool:
    return Version(version).release < Version(least).release


IMPLEMENTATION = TorchGemm()
