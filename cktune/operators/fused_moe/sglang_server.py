"""Calls the Triton MoE of the installed SGLang. Only workers import this module, since it is slow to load."""

from pathlib import PurePosixPath
from types import ModuleType
from typing import Any

import torch
import triton
import triton.compiler.code_generator  # Triton would import this at each forked child's first kernel.

from cktune.core.params import Problem
from cktune.operators.fused_moe.gpu_queries import answered_by_child
from cktune.operators.fused_moe.inputs import w1_parts

with answered_by_child():
    from sglang.kernels.ops.moe import fused_moe_triton_kernels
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

_ACTIVATIONS = {"silu": "silu", "gelu": "gelu_tanh"}
# SGLang's lookup takes the name of a quantised type, and None for 16 bits.
_UNQUANTISED = None


def file_name(problem: Problem) -> str:
    """Returns the path that SGLang looks for first in the user's config folder."""
    name = lookup.get_config_file_name(problem.experts, problem.intermediate, _UNQUANTISED)
    return str(PurePosixPath("configs", f"triton_{triton.__version__.replace('.', '_')}", name))


def present_choice(problem: Problem) -> Choice:
    """Returns what SGLang picks today: the nearest entries of its files, or else its default."""
    w1_shape = (problem.experts, w1_parts(problem) * problem.intermediate, problem.hidden)
    w2_shape = (problem.experts, problem.hidden, problem.intermediate)
    config, (down, _) = lookup.try_get_optimal_moe_config(
        w1_shape, w2_shape, problem.topk, _UNQUANTISED, problem.tokens, return_down_config=True
    )
    # With no `_down` file the lookup repeats the first config. That differs from None only in its use of TMA.
    separate = down and (down.get("USE_TMA") or _file(problem, down_moe=True, reuse_up_config=False))
    return dict(config), dict(down) if separate else None


def default_choice(problem: Problem) -> dict[str, Any]:
    """Returns what SGLang picks when it has no file."""
    sizes = (problem.tokens, problem.experts, problem.intermediate, problem.hidden, problem.topk)
    return dict(lookup.get_default_config(*sizes, _UNQUANTISED, is_marlin=False))


def file_tokens(problem: Problem) -> list[int]:
    """Returns the token counts of the file that SGLang reads today, in the file's order."""
    return list(_file(problem, down_moe=False))


def row_padding(row_bytes: int) -> int:
    """Returns 0: SGLang's Triton MoE pads only 8-bit weights, and refuses rows that are not contiguous."""
    return 0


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
    """Runs the layer with `choice` on the current stream. Returns the result, since SGLang takes no `out`."""
    with override_config(*choice):
        # The Triton runner reaches this function through a PyTorch operator that only passes arguments on.
        return fused_moe.fused_experts_impl(
            x,
            w1,
            w2,
            topk_weights,
            topk_ids,
            inplace=False,
            activation=_ACTIVATIONS[problem.activation],
            is_gated=problem.gating == "gate_up",
            filter_expert=False,
        )


def _file(problem: Problem, **which: bool) -> dict[int, Any]:
    configs = lookup.get_moe_configs(
        problem.experts, problem.intermediate, _UNQUANTISED, 0, 0, per_channel_quant=False, **which
    )
    return dict(configs or {})
