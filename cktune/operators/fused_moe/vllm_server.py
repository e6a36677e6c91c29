"""Calls the Triton MoE of the installed vLLM. Only workers import this module, since vLLM is slow to load."""

from dataclasses import fields
from functools import lru_cache
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod, fused_moe, override_config
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.config import (
    FUSED_MOE_UNQUANTIZED_CONFIG,
    FusedMoEConfig,
    FusedMoEParallelConfig,
    RoutingMethodType,
)
from vllm.model_executor.layers.fused_moe.experts import triton_moe

from cktune.core.params import Problem
from cktune.operators.fused_moe.inputs import w1_parts

Choice = tuple[dict[str, Any], dict[str, Any] | None]
"""A config as the server holds it, and the second GEMM's own, which vLLM has none of in 16 bits."""

SOURCES: tuple[ModuleType, ...] = (fused_moe, triton_moe)
"""The modules that hold the kernel and its launcher."""

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_ACTIVATIONS = {"silu": "silu", "gelu": "gelu_tanh"}
# vLLM's lookup takes the name of a quantised type, and None for 16 bits.
_UNQUANTISED = None


def file_name(problem: Problem) -> str:
    """Returns the path that vLLM looks for in the user's config folder."""
    return str(fused_moe.get_config_file_name(problem.experts, problem.intermediate, _UNQUANTISED))


def present_choice(problem: Problem) -> Choice:
    """Returns what vLLM picks today: the nearest entry of its file, or else its default."""
    w1_shape = (problem.experts, w1_parts(problem) * problem.intermediate, problem.hidden)
    w2_shape = (problem.experts, problem.hidden, problem.intermediate)
    config = fused_moe.try_get_optimal_moe_config(
        w1_shape, w2_shape, problem.topk, _UNQUANTISED, problem.tokens
    )
    return dict(config), None


def default_choice(problem: Problem) -> dict[str, Any]:
    """Returns what vLLM picks when it has no file."""
    sizes = (problem.tokens, problem.experts, problem.intermediate, problem.hidden, problem.topk)
    return dict(fused_moe.get_default_config(*sizes, _UNQUANTISED))


def file_tokens(problem: Problem) -> list[int]:
    """Returns the token counts of the file that vLLM reads today, in the file's order."""
    return list(fused_moe.get_moe_configs(problem.experts, problem.intermediate, _UNQUANTISED, 0, 0) or ())


@lru_cache
def row_padding(row_bytes: int) -> int:
    """Returns the bytes that vLLM adds to a weight's row when it loads a model."""
    # These are all that the method reads of a layer that is being loaded for the first time.
    moe = SimpleNamespace(moe_parallel_config=FusedMoEParallelConfig.make_no_parallel())
    method = SimpleNamespace(moe=moe, moe_kernel=None)
    weight = torch.empty(2, row_bytes // 2, dtype=torch.float16, device="cpu")
    return int(UnquantizedFusedMoEMethod._maybe_pad_weight(method, weight).stride(0)) * 2 - row_bytes


def run(
    problem: Problem,
    choice: Choice,
    x: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    out: torch.Tensor,
) -> torch.Tensor | None:
    """Runs the layer with `choice` on the current stream, and writes `out`."""
    experts, activation, (shape13, shape2, _) = _layer(problem, x.device)
    # vLLM's override stays in force after an exception, so it is always left as if there had been none.
    override = override_config(choice[0])
    override.__enter__()
    try:
        experts.apply(
            output=out,
            hidden_states=x,
            w1=w1,
            w2=w2,
            topk_weights=topk_weights,
            topk_ids=topk_ids,
            activation=activation,
            global_num_experts=problem.experts,
            expert_map=None,
            a1q_scale=None,
            a2_scale=None,
            workspace13=torch.empty(shape13, dtype=x.dtype, device=x.device),
            workspace2=torch.empty(shape2, dtype=x.dtype, device=x.device),
            expert_tokens_meta=None,
            apply_router_weight_on_input=False,
        )
    finally:
        override.__exit__(None, None, None)
    return None


@lru_cache
def _layer(problem: Problem, device: torch.device) -> tuple[Any, MoEActivation, tuple[tuple[int, ...], ...]]:
    """Returns vLLM's experts for a problem, with their activation and the shapes of their workspaces."""
    suffix = "" if problem.gating == "gate_up" else "_no_mul"
    activation = MoEActivation(_ACTIVATIONS[problem.activation] + suffix)
    # Older releases name the width otherwise, and must be told whether there is an up half.
    versioned = {
        "intermediate_size": problem.intermediate,
        "intermediate_size_per_partition": problem.intermediate,
        "is_act_and_mul": activation.is_gated,
    }
    config = FusedMoEConfig(
        **{field.name: versioned[field.name] for field in fields(FusedMoEConfig) if field.name in versioned},
        num_experts=problem.experts,
        num_local_experts=problem.experts,
        num_logical_experts=problem.experts,
        experts_per_token=problem.topk,
        hidden_dim=problem.hidden,
        activation=activation,
        in_dtype=_DTYPES[problem.dtype],
        device=device,
        routing_method=RoutingMethodType.Renormalize,
        moe_parallel_config=FusedMoEParallelConfig.make_no_parallel(),
    )
    experts = triton_moe.TritonExperts(config, FUSED_MOE_UNQUANTIZED_CONFIG)
    shapes = experts.workspace_shapes(
        M=problem.tokens,
        N=w1_parts(problem) * problem.intermediate,
        K=problem.hidden,
        topk=problem.topk,
        global_num_experts=problem.experts,
        local_num_experts=problem.experts,
        expert_tokens_meta=None,
        activation=activation,
    )
    return experts, activation, shapes
