"""Runs rotary in PyTorch, out of place. It computes in fp32, so the operator's own bounds hold."""

from typing import Any

from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.operators.torch_base import Tensors, TorchImplementation


def rotary(q: Any, cos: Any, sin: Any, positions: Any, style: str, k: Any = None) -> Tensors:
    # With these in fp32, each product widens its other factor without a pass of its own.
    cos, sin = cos[positions, None].float(), sin[positions, None].float()
    rotated = {"q": _rotate(q, cos, sin, style)}
    if k is not None:
        rotated["k"] = _rotate(k, cos, sin, style)
    return rotated


def _rotate(x: Any, cos: Any, sin: Any, style: str) -> Any:
    import torch

    end = 2 * cos.shape[-1]
    a, b = x[..., :end].chunk(2, dim=-1) if style == "half" else (x[..., 0:end:2], x[..., 1:end:2])
    parts = [torch.addcmul(a * cos, b, sin, value=-1).to(x.dtype), torch.addcmul(b * cos, a, sin).to(x.dtype)]
    if style == "interleaved":
        parts = [torch.stack(parts, dim=-1).flatten(-2)]
    if end < x.shape[-1]:
        parts.append(x[..., end:])
    return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]


class TorchRotary(TorchImplementation):
    compute = staticmethod(rotary)

    def inputs(self, problem: Problem) -> tuple[str, ...]:
        return ("q", "cos", "sin", "positions") + (("k",) if problem.kv_heads else ())

    def options(self, problem: Problem, target: Target) -> Params:
        return Params(style=problem.style)


IMPLEMENTATION = TorchRotary()
