"""Calls the Triton MoE of the installed vLLM. Only workers import this module, since vLLM is slow to load."""

import os
from collections.abc import Mapping
from dataclasses import fields
from functools import lru_cache
from types import ModuleType, SimpleNamespace
from typing import Any

# Where DeepGEMM can run, even the Triton MoE rounds its activations' scales up to powers of two. That is
# another format than fp8_block, with the same GEMMs and the same file.
os.environ["VLLM_USE_DEEP_GEMM"] = "0"

import torch
from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod, fused_moe, override_config
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.config import (
    FusedMoEConfig,
    FusedMoEParallelConfig,
    RoutingMethodType,
    biased_moe_quant_config,
    fp8_w8a8_moe_quant_config,
    int4_w4a16_moe_quant_config,
)
from vllm.model_executor.layers.fused_moe.experts import triton_moe
from vllm.model_executor.layers.fused_moe.utils import moe_kernel_quantize_input
from vllm.platforms import current_platform

from cktune.core.errors import DeviceError
from cktune.core.params import Problem
from cktune.operators.fused_moe.arithmetic import OAI_SLOPE
from cktune.operators.fused_moe.inputs import w1_parts, weight_tensors
from cktune.operators.fused_moe.routing import routed_experts
from cktune.operators.fused_moe.serving.formats import TYPE_NAMES, block_shape

Choice = tuple[dict[str, Any], dict[str, Any] | None]
"""A config as the server holds it, and the second GEMM's own, which vLLM never has under an override."""

SOURCES: tuple[ModuleType, ...] = (fused_moe, triton_moe)
"""The modules that hold the kernel and its launcher."""

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_ACTIVATIONS = {"silu": "silu", "gelu": "gelu_tanh", "relu2": "relu2", "swiglu_oai": "swigluoai"}


def file_name(problem: Problem) -> str:
    """Returns the path that vLLM looks for in the user's config folder."""
    return str(fused_moe.get_config_file_name(*_layer_key(problem), block_shape(problem)))


def present_choice(problem: Problem) -> Choice:
    """Returns what vLLM picks today: the nearest entry of its file, or else its default."""
    if problem.quant == "int4":
        _require_triton_for_int4()
    shapes = (weight_tensors(problem)[name].shape for name in ("w1", "w2"))
    config = fused_moe.try_get_optimal_moe_config(
        *shapes, problem.topk, TYPE_NAMES[problem.quant], problem.tokens, block_shape(problem)
    )
    return dict(config), None


def default_choice(problem: Problem) -> dict[str, Any]:
    """Returns what vLLM picks when it has no file."""
    sizes = (problem.tokens, problem.experts, problem.intermediate, weight_tensors(problem)["w1"].shape[2])
    return dict(
        fused_moe.get_default_config(*sizes, problem.topk, TYPE_NAMES[problem.quant], block_shape(problem))
    )


def file_tokens(problem: Problem) -> list[int]:
    """Returns the token counts of the file that vLLM reads today, in the file's order."""
    return list(fused_moe.get_moe_configs(*_layer_key(problem), *block_shape(problem) or (0, 0)) or ())


def uses_fnuz() -> bool:
    return bool(current_platform.is_fp8_fnuz())


def row_padding(problem: Problem, row_bytes: int) -> int:
    """Returns the bytes that vLLM adds to a weight's row when it loads a model. It pads only 16 bits."""
    return _row_padding(row_bytes) if problem.quant == "none" else 0


@lru_cache
def _row_padding(row_bytes: int) -> int:
    # These are all that the method reads of a layer that is being loaded for the first time.
    moe = SimpleNamespace(moe_parallel_config=FusedMoEParallelConfig.make_no_parallel())
    method = SimpleNamespace(moe=moe, moe_kernel=None)
    weight = torch.empty(2, row_bytes // 2, dtype=torch.float16, device="cpu")
    return int(UnquantizedFusedMoEMethod._maybe_pad_weight(method, weight).stride(0)) * 2 - row_bytes


def run(problem: Problem, choice: Choice, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    """Runs the layer with `choice` on the current stream, and writes `out`."""
    x = tensors["x"]
    config, activation = _layer(problem, x.device)
    # The experts hold the scales, and each copy of the tensors has its own.
    kind = triton_moe.TritonWNA16Experts if problem.quant == "int4" else triton_moe.TritonExperts
    experts = kind(config, _quant_config(problem, tensors))
    shape13, shape2, _ = experts.workspace_shapes(
        M=problem.tokens,
        N=w1_parts(problem) * problem.intermediate,
        K=problem.hidden,
        topk=problem.topk,
        global_num_experts=routed_experts(problem),
        local_num_experts=problem.experts,
        expert_tokens_meta=None,
        activation=activation,
    )
    # The server does these in the step before `apply`. Where only weights are quantised, x stays as it is.
    if problem.weight_on == "input":
        x = x * tensors["topk_weights"].to(x.dtype)
    codes, scales = moe_kernel_quantize_input(
        x, None, experts.quant_dtype, experts.per_act_token_quant, experts.block_shape
    )
    # vLLM's override stays in force after an exception, so it is always left as if there had been none.
    override = override_config(choice[0])
    override.__enter__()
    try:
        experts.apply(
            output=tensors["out"],
            hidden_states=codes,
            **{name: tensors[name] for name in ("w1", "w2", "topk_weights", "topk_ids")},
            activation=activation,
            global_num_experts=routed_experts(problem),
            expert_map=tensors.get("expert_map"),
            a1q_scale=scales,
            a2_scale=None,
            workspace13=torch.empty(shape13, dtype=x.dtype, device=x.device),
            workspace2=torch.empty(shape2, dtype=x.dtype, device=x.device),
            expert_tokens_meta=None,
            apply_router_weight_on_input=problem.weight_on == "input",
        )
    finally:
        override.__exit__(None, None, None)
    return None


def _layer_key(problem: Problem) -> tuple[int, int, str | None]:
    return problem.experts, problem.intermediate, TYPE_NAMES[problem.quant]


def _require_triton_for_int4() -> None:
    """Raises where the server would give the entries for few tokens to a compiled kernel instead."""
    try:
        triton_moe.TritonWNA16Experts._supports_current_device()
    except NotImplementedError:
        # Such a release serves int4 through `fused_experts`, which is all Triton only off NVIDIA.
        if current_platform.is_cuda():
            raise DeviceError(
                "on NVIDIA, this release runs int4 at few tokens in a kernel that is not Triton's. "
                "Upgrade vLLM; 0.36 runs Triton at every count"
            ) from None


def _quant_config(problem: Problem, tensors: Mapping[str, torch.Tensor]) -> Any:
    biases = {name: tensors.get(name) for name in ("w1_bias", "w2_bias")}
    if problem.quant == "none":
        return biased_moe_quant_config(**biases)
    scales = [tensors["w1_scale"], tensors["w2_scale"]]
    if problem.quant == "int4":
        zeros = tensors.get("w1_zero"), tensors.get("w2_zero")
        return int4_w4a16_moe_quant_config(*scales, *zeros, block_shape=block_shape(problem))
    if problem.quant == "fp8_block":
        return fp8_w8a8_moe_quant_config(*scales, **biases, block_shape=block_shape(problem))
    per_channel = problem.scale_per == "channel"
    if not per_channel:
        # Older releases read a weight scale for each channel whenever tokens have their own.
        scales = [tensors[f"{name}_scale"][:, None].expand(tensors[name].shape[:2]) for name in ("w1", "w2")]
    return fp8_w8a8_moe_quant_config(
        *scales, **biases, per_act_token_quant=True, per_out_ch_quant=per_channel
    )


@lru_cache
def _layer(problem: Problem, device: torch.device) -> tuple[Any, MoEActivation]:
    """Returns vLLM's description of a problem's layer, and its activation."""
    is_oai = problem.activation == "swiglu_oai"
    suffix = {"gate_only": "_no_mul", "gate_up": "_uninterleave" * is_oai, "interleaved": ""}[problem.gating]
    activation = MoEActivation(_ACTIVATIONS[problem.activation] + suffix)
    # Older releases name the width otherwise, and must be told whether there is an up half.
    versioned = {
        "intermediate_size": problem.intermediate,
        "intermediate_size_per_partition": problem.intermediate,
        "is_act_and_mul": activation.is_gated,
    }
    # The interleaved activation has its constants built in.
    clamp = {"swiglu_limit": problem.limit} if problem.limit and problem.gating == "gate_up" else {}
    config = FusedMoEConfig(
        **clamp,
        **({"swiglu_alpha": OAI_SLOPE, "swiglu_beta": 1.0} if clamp and is_oai else {}),
        **{field.name: versioned[field.name] for field in fields(FusedMoEConfig) if field.name in versioned},
        num_experts=routed_experts(problem),
        num_local_experts=problem.experts,
        num_logical_experts=routed_experts(problem),
        experts_per_token=problem.topk,
        hidden_dim=problem.hidden,
        activation=activation,
        in_dtype=_DTYPES[problem.dtype],
        device=device,
        routing_method=RoutingMethodType.Renormalize,
        moe_parallel_config=FusedMoEParallelConfig.make_no_parallel(),
    )
    return config, activation
