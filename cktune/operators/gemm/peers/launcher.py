"""Drives a server's own launcher of its block-fp8 GEMM. Only workers import this module.

Neither server has an override, or a function that gives its default or its file's path. So the launcher's
lookup is replaced for one call, and the rest is learnt by watching the server's own code.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock, patch

import torch

from cktune.core.errors import DeviceError
from cktune.core.params import Problem
from cktune.operators.gemm.operands import scale_columns, weight_tensors
from cktune.operators.gemm.server import ServerGemm
from cktune.spec.arrays import torch_dtype
from cktune.spec.quantization import FP8_BLOCK
from cktune.spec.tensor import DTYPES

Choice = tuple[dict[str, Any], None]
"""A config as the server holds it. There is no second GEMM."""

_LOOKUP = "get_w8a8_block_fp8_configs"
_BLOCK = [FP8_BLOCK, FP8_BLOCK]


@dataclass(frozen=True)
class Launcher:
    module: ModuleType
    """It holds the launcher, its lookup and its kernel."""
    launch: Callable[..., torch.Tensor]
    kernel_name: str

    @property
    def SOURCES(self) -> tuple[ModuleType, ...]:
        return (self.module,)

    def row_padding(self, problem: Problem, row_bytes: int) -> int:
        """Returns the bytes that the server adds to a weight's row when it loads a model."""
        return 0

    def file_name(self, problem: Problem) -> str:
        """Returns the absolute path that the server looks for, which is inside its package."""
        with patch("os.path.exists", wraps=os.path.exists) as exists:
            getattr(self.module, _LOOKUP).__wrapped__(problem.n, problem.k, *_BLOCK)
        paths = (str(call.args[0]) for call in exists.call_args_list)
        return next(path for path in paths if Path(path).name.startswith(f"N={problem.n},"))

    def file_tokens(self, problem: Problem) -> list[int]:
        """Returns the token counts of the file that the server reads today, in the file's order."""
        return list(self._file(problem))

    def present_choice(self, problem: Problem) -> Choice:
        """Returns what the server picks today: the nearest entry of its file, or else its default."""
        if entries := self._file(problem):
            return dict(entries[min(entries, key=lambda tokens: abs(tokens - problem.m))]), None
        return self.default_choice(problem), None

    def default_choice(self, problem: Problem) -> dict[str, Any]:
        """Returns what the launcher gives its kernel when it has no file."""
        shapes = {name: tensor.shape for name, tensor in weight_tensors(problem).items()}
        shapes |= {"x": (problem.m, problem.k), "x_scale": (problem.m, scale_columns(problem))}
        tensors = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
        with (
            patch.object(self.module, _LOOKUP, return_value=None) as lookup,
            patch.object(self.module, self.kernel_name, MagicMock()) as kernel,
        ):
            self._multiply(problem, tensors)
        if not lookup.called:
            raise DeviceError("it reads no config file in batch-invariant mode. Unset VLLM_BATCH_INVARIANT")
        keys = {parameter.name for parameter in ServerGemm.parameters}
        return {
            name: v for name, v in kernel.__getitem__.return_value.call_args.kwargs.items() if name in keys
        }

    def run(self, problem: Problem, choice: Choice, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Runs the layer with `choice` on the current stream, and returns the result."""
        with patch.object(self.module, _LOOKUP, lambda *layer: {problem.m: choice[0]}):
            out = self._multiply(problem, tensors)
        # The servers' linear layers add it in a launch of its own.
        return out + tensors["bias"] if problem.bias else out

    def _multiply(self, problem: Problem, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor:
        operands = (tensors[name] for name in ("x", "w", "x_scale", "w_scale"))
        return self.launch(*operands, _BLOCK, torch_dtype(DTYPES[problem.dtype]))

    def _file(self, problem: Problem) -> dict[int, Any]:
        return dict(getattr(self.module, _LOOKUP)(problem.n, problem.k, *_BLOCK) or {})
