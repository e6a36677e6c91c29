"""Runs fused_moe with PyTorch's grouped GEMM, sorting included."""

from typing import Any

from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import BEYOND_FP16, NO_EXPERT
from cktune.operators.fused_moe.reference import reference_for_torch
from cktune.operators.torch_base import Tensors, TorchImplementation

# One block prepares the groups, with a thread for each.
_MOST_GROUPS = 1023


def fused_moe(
    x: Any, w1: Any, w2: Any, topk_ids: Any, topk_weights: Any, gating: str, activation: str
) -> Tensors:
    import torch
    from torch.nn import functional

    (tokens, topk), experts = topk_ids.shape, w1.shape[0]
    # An id that is out of range goes to the nearest expert, with no weight.
    ids = topk_ids.clamp(0, experts - 1)
    weights = topk_weights * (ids == topk_ids)

    sorted_ids, pair_of_row = ids.flatten().sort()
    every_expert = torch.arange(experts, dtype=ids.dtype, device=x.device)
    ends = torch.searchsorted(sorted_ids, every_expert, right=True, out_int32=True)
    every_row = torch.arange(tokens * topk, device=x.device)
    row_of_pair = torch.empty_like(pair_of_row).scatter_(0, pair_of_row, every_row)

    z = torch._grouped_mm(x.index_select(0, pair_of_row // topk), w1.mT, offs=ends)
    gate = z[:, : w2.shape[2]]
    y = functional.silu(gate) if activation == "silu" else functional.gelu(gate, approximate="tanh")
    if gating == "gate_up":
        y = y * z[:, w2.shape[2] :]
    shares = torch._grouped_mm(y, w2.mT, offs=ends).index_select(0, row_of_pair).view(tokens, topk, -1)

    if torch.compiler.is_compiling():
        # This fuses with the gather. Eager, it would write every product to memory in fp32.
        return {"out": (shares * weights[..., None]).sum(1).to(x.dtype)}
    return {"out": torch.bmm(weights.to(x.dtype)[:, None], shares).squeeze(1)}


class TorchFusedMoe(TorchImplementation):
    requirements = ("torch>=2.9",)
    optional_edges = (NO_EXPERT, BEYOND_FP16)
    compute = staticmethod(fused_moe)
    coarser_reference = staticmethod(reference_for_torch)

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if problem.quant != "none":
            return "the torch provider has 16-bit weights only"
        if target.vendor != "nvidia" or target.generation // 10 not in (9, 10):
            return "except on sm_90 and sm_100, PyTorch's grouped GEMM waits for the GPU and cannot be timed"
        if problem.dtype != "bf16":
            return "except in bf16, PyTorch's grouped GEMM waits for the GPU and cannot be timed"
        if problem.experts > _MOST_GROUPS:
            return f"PyTorch's grouped GEMM takes at most {_MOST_GROUPS} experts"
        return None

    def inputs(self, problem: Problem) -> tuple[str, ...]:
        return "x", "w1", "w2", "topk_ids", "topk_weights"

    def options(self, problem: Problem, target: Target) -> Params:
        return Params(gating=problem.gating, activation=problem.activation)


IMPLEMENTATION = TorchFusedMoe()
