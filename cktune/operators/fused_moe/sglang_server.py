"""Calls the Triton MoE of the installed SGLang. Only workers import this module, since it is slow to load."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from types import ModuleType
from typing import Any

import torch
import triton
import triton.compiler.code_generator  # Triton would import this at each forked child's first kernel.

from cktune.core.params import Problem
from cktune.operators.fused_moe.arithmetic import OAI_SLOPE
from cktune.operators.fused_moe.inputs import weight_tensors
from cktune.operators.fused_moe.serving.formats import TYPE_NAMES, block_shape
from cktune.operators.serving.gpu_queries import answered_by_child

with answered_by_child():
    from sglang.kernels.ops.moe import fused_moe_triton_kernels
    from sglang.kernels.ops.quantization import fp8_kernel
    from sglang.srt.layers.moe.moe_runner.triton_utils import fused_moe, override_config
    from sglang.srt.layers.moe.moe_runner.triton_utils import fused_moe_triton_config as lookup
    from sglang.srt.runtime_context import get_context, get_parallel

    # The MoE reads the server's arguments and its group of GPUs. Give it the default arguments, and no group.
    get_context().override_server_args().install()
    get_parallel().override_permanently(tp_group=None)

Choice = tuple[dict[str, Any], dict[str, Any] | None]
"""A config as the server holds it, and the second GEMM's own, if it has one."""

SOURCES: tuple[ModuleType, ...] = (fused_moe_triton_kernels, fused_moe)
"""The modules that hold the kernel and its launcher."""

_ACTIVATIONS = {"silu": "silu", "gelu": "gelu_tanh", "relu2": "relu2", "swiglu_oai": "silu"}


def file_name(problem: Problem) -> str:
    """Returns the path that SGLang looks for first in the user's config folder."""
    name = lookup.get_config_file_name(*_layer_key(problem), block_shape(problem), _names_channels(problem))
    return str(PurePosixPath("configs", f"triton_{triton.__version__.replace('.', '_')}", name))


def present_choice(problem: Problem) -> Choice:
    """Returns what SGLang picks today: the nearest entries of its files, or else its default."""
    config, (down, _) = lookup.try_get_optimal_moe_config(
        *(weight_tensors(problem)[name].shape for name in ("w1", "w2")),
        problem.topk,
        TYPE_NAMES[problem.quant],
        problem.tokens,
        block_shape=block_shape(problem),
        per_channel_quant=_names_channels(problem),
        return_down_config=True,
    )
    # With no `_down` file the lookup repeats the first config. That differs from None only in its use of TMA.
    separate = down and (down.get("USE_TMA") or _file(problem, down_moe=True, reuse_up_config=False))
    return dict(config), dict(down) if separate else None


def default_choice(problem: Problem) -> dict[str, Any]:
    """Returns what SGLang picks when it has no file."""
    experts, width, type_name = _layer_key(problem)
    sizes = (problem.tokens, experts, width, weight_tensors(problem)["w1"].shape[2], problem.topk)
    return dict(
        lookup.get_default_config(*sizes, type_name, is_marlin=False, block_shape=block_shape(problem))
    )


def file_tokens(problem: Problem) -> list[int]:
    """Returns the token counts of the file that SGLang reads today, in the file's order."""
    return list(_file(problem, down_moe=False))


def uses_fnuz() -> bool:
    return bool(fp8_kernel.fp8_dtype == torch.float8_e4m3fnuz)


def row_padding(problem: Problem, row_bytes: int) -> int:
    """Returns the bytes that SGLang's kernel expects after a weight's row, which SGLANG_MOE_PADDING sets."""
    return int(fused_moe.padding_size) if problem.quant == "fp8_channel" and not fused_moe._use_aiter else 0


def run(problem: Problem, choice: Choice, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    """Runs the layer with `choice` on the current stream. Returns the result, since SGLang takes no `out`."""
    weights = [tensors["w1"], tensors["w2"]]
    if row_padding(problem, 0):
        # SGLang counts the gap as part of the row.
        weights = [each.as_strided((*each.shape[:2], each.stride(1)), each.stride()) for each in weights]
    ids = tensors["topk_ids"]
    if problem.global_experts:
        # The server does this in the step before its runner.
        ids = tensors["expert_map"][ids]
    with override_config(*choice):
        # The Triton runner reaches this function through a PyTorch operator that only passes arguments on.
        return fused_moe.fused_experts_impl(
            tensors["x"],
            *weights,
            tensors["topk_weights"],
            ids,
            b1=tensors.get("w1_bias"),
            b2=tensors.get("w2_bias"),
            inplace=False,
            apply_router_weight_on_input=problem.weight_on == "input",
            filter_expert=bool(problem.global_experts),
            **_activation_keywords(problem),
            **_format_keywords(problem, tensors),
        )


def _activation_keywords(problem: Problem) -> dict[str, Any]:
    keywords = {"activation": _ACTIVATIONS[problem.activation], "is_gated": problem.gating != "gate_only"}
    if problem.activation == "swiglu_oai":
        interleaved = problem.gating == "interleaved"
        return {
            **keywords,
            "gemm1_alpha": OAI_SLOPE,
            "gemm1_limit": problem.limit,
            "gate_up_interleaved": interleaved,
        }
    return {**keywords, "swiglu_limit": problem.limit or None}


def _format_keywords(problem: Problem, tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    if problem.quant == "none":
        return {}
    keywords = {
        f"use_{TYPE_NAMES[problem.quant]}": True,
        "block_shape": block_shape(problem),
        "per_channel_quant": problem.quant == "fp8_channel",
    }
    for name in ("w1", "w2"):
        scales = tensors[f"{name}_scale"]
        # SGLang gives tokens their own scales only where each channel has one.
        if problem.scale_per == "tensor":
            scales = scales[:, None].expand(tensors[name].shape[:2])
        keywords |= {f"{name}_scale": scales, f"{name}_zp": tensors.get(f"{name}_zero")}
    return keywords


def _layer_key(problem: Problem) -> tuple[int, int, str | None]:
    return problem.experts, weight_tensors(problem)["w2"].shape[2], TYPE_NAMES[problem.quant]


def _names_channels(problem: Problem) -> bool:
    """Returns whether the server looks for the file of a checkpoint with a scale for each channel."""
    return bool(problem.quant == "fp8_channel" and problem.scale_per == "channel")


def _file(problem: Problem, **which: bool) -> dict[int, Any]:
    block = block_shape(problem) or (0, 0)
    configs = lookup.get_moe_configs(
        *_layer_key(problem), *block, per_channel_quant=_names_channels(problem), **which
    )
    return dict(configs or {})
