"""Runs smoothquant in PyTorch. It computes in fp32, so the operator's own bounds hold."""

from typing import Any

from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.operators.torch_base import Tensors, TorchImplementation
from cktune.spec.tensor import DTYPES


def smoothquant(x: Any, smscale: Any, out: str, rounding: str) -> Tensors:
    import torch

    dtype = getattr(torch, out)
    limits = torch.iinfo(dtype) if out == "int8" else torch.finfo(dtype)
    y = x * smscale
    yscale = torch.linalg.vector_norm(y, torch.inf, dim=1) / limits.max
    # A row of zeros would give NaN, which fp8 keeps.
    quotient = y / torch.where(yscale == 0, 1, yscale)[:, None]
    if out == "int8" and rounding == "nearest":
        quotient = quotient.round()
    return {"qy": quotient.clamp(limits.min, limits.max).to(dtype), "yscale": yscale}


class TorchSmoothquant(TorchImplementation):
    compute = staticmethod(smoothquant)

    def inputs(self, problem: Problem) -> tuple[str, ...]:
        return "x", "smscale"

    def options(self, problem: Problem, target: Target) -> Params:
        out = "int8" if problem.out == "int8" else f"fp8_{target.fp8}"
        return Params(out=DTYPES[out].name, rounding=problem.rounding)


IMPLEMENTATION = TorchSmoothquant()
