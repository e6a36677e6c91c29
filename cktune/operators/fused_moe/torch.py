"""Runs fused_moe with PyTorch's grouped GEMM, sorting included."""

from typing import Any

from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.arithmetic import OAI_SLOPE
from cktune.operators.fused_moe.inputs import BEYOND_FP16, NO_EXPERT, weight_tensors
from cktune.operators.fused_moe.reference import reference_for_torch
from cktune.operators.fused_moe.routing import routing_names
from cktune.operators.torch_base import Tensors, TorchImplementation

# One block prepares the groups, with a thread for each.
_MOST_GROUPS = 1023


def fused_moe(
    x: Any,
    w1: Any,
    w2: Any,
    topk_ids: Any,
    topk_weights: Any,
    gating: str,
    activation: str,
    limit: float = 0.0,
    weight_on: str = "output",
    w1_bias: Any = None,
    w2_bias: Any = None,
    expert_map: Any = None,
) -> Tensors:
    import torch

    (tokens, topk), experts = topk_ids.shape, w1.shape[0]
    # An id that is out of range goes to the nearest expert, with no weight.
    ids = topk_ids.clamp(0, (experts if expert_map is None else len(expert_map)) - 1)
    routed = ids == topk_ids
    if expert_map is not None:
        # The pairs of other GPUs come after the last group, where the GEMMs neither read nor write.
        routed = routed & (expert_map[ids] >= 0)
        ids = torch.where(routed, expert_map[ids], experts)

    sorted_ids, pair_of_row = ids.flatten().sort()
    every_expert = torch.arange(experts, dtype=ids.dtype, device=x.device)
    ends = torch.searchsorted(sorted_ids, every_expert, right=True, out_int32=True)
    every_row = torch.arange(tokens * topk, device=x.device)
    row_of_pair = torch.empty_like(pair_of_row).scatter_(0, pair_of_row, every_row)

    z = torch._grouped_mm(x.index_select(0, pair_of_row // topk), w1.mT, offs=ends)
    if weight_on == "input":
        z = z * topk_weights.flatten()[pair_of_row, None]
    if w1_bias is not None:
        z = z + w1_bias[sorted_ids.clamp(max=experts - 1)]
    shares = torch._grouped_mm(_activate(z, gating, activation, limit).to(x.dtype), w2.mT, offs=ends)
    if w2_bias is not None:
        shares = shares + w2_bias[sorted_ids.clamp(max=experts - 1)]
    shares = shares.index_select(0, row_of_pair).view(tokens, topk, -1)
    if expert_map is not None:
        shares = shares.masked_fill(~routed[..., None], 0)

    weights = topk_weights * routed if weight_on == "output" else routed.float()
    if torch.compiler.is_compiling():
        # This fuses with the gather. Eager, it would write every product to memory in fp32.
        return {"out": (shares * weights[..., None]).sum(1).to(x.dtype)}
    return {"out": torch.bmm(weights.to(x.dtype)[:, None], shares).squeeze(1)}


def _activate(z: Any, gating: str, activation: str, limit: float) -> Any:
    from torch.nn import functional

    # In 16 bits, its four steps would round more often than the bounds allow.
    z = z.float() if activation == "swiglu_oai" else z
    gate, *ups = (z[:, ::2], z[:, 1::2]) if gating == "interleaved" else z.chunk(1 + (gating == "gate_up"), 1)
    y = {
        "silu": functional.silu,
        "gelu": lambda gate: functional.gelu(gate, approximate="tanh"),
        "relu2": lambda gate: gate.relu().square(),
        "swiglu_oai": lambda gate: gate * (OAI_SLOPE * gate).sigmoid(),
    }[activation](gate.clamp(max=limit) if limit else gate)
    for up in ups:
        clamped = up.clamp(-limit, limit) if limit else up
        y = y * (clamped + 1 if activation == "swiglu_oai" else clamped)
    return y


class TorchFusedMoe(TorchImplementation):
    revision = 2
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
        return "x", *weight_tensors(problem), *routing_names(problem)

    def options(self, problem: Problem, target: Target) -> Params:
        return Params({name: problem[name] for name in ("gating", "activation", "limit", "weight_on")})


IMPLEMENTATION = TorchFusedMoe()
