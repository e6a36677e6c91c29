"""Runs smoothquant in PyTorch. It computes in fp32, so the operator's own bounds hold."""

from typing import Any

from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.operators.smoothquant.formats import out_dtype, out_max, out_of_range
from cktune.operators.torch_base import Tensors, TorchImplementation
from cktune.spec.tensor import DTYPES


def smoothquant(x: Any, out: str, rounding: str, group: int, out_max: float, smscale: Any = None) -> Tensors:
    import torch

    dtype = getattr(torch, out)
    limits = torch.iinfo(dtype) if out == "int8" else torch.finfo(dtype)
    y = x.float() if smscale is None else x * smscale
    if group:
        y = y.unflatten(1, (-1, group))
    yscale = torch.linalg.vector_norm(y, torch.inf, dim=-1) / out_max
    # A row of zeros would give NaN, which fp8 keeps.
    quotient = y / torch.where(yscale == 0, 1, yscale)[..., None]
    if out == "int8" and rounding == "nearest":
        quotient = quotient.round()
    return {"qy": quotient.clamp(limits.min, limits.max).to(dtype).flatten(1), "yscale": yscale}


class TorchSmoothquant(TorchImplementation):
    revision = 2
    compute = staticmethod(smoothquant)

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        return out_of_range(problem, target)

    def inputs(self, problem: Problem) -> tuple[str, ...]:
        return ("x", "smscale") if problem.smooth else ("x",)

    def options(self, problem: Problem, target: Target) -> Params:
        return Params(
            out=DTYPES[out_dtype(problem, target)].name,
            rounding=problem.rounding,
            group=problem.group,
            out_max=out_max(problem, target),
        )


IMPLEMENTATION = TorchSmoothquant()
