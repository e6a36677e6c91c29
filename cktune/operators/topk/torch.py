"""Runs topk with torch.topk. It activates in fp32, so the operator's own bounds hold."""

from typing import Any

from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.operators.torch_base import Tensors, TorchImplementation


def topk(x: Any, k: int, activation: str, renormalize: bool) -> Tensors:
    # Ranking comes first, since an activation can round different logits to one value.
    top, indices = x.topk(k)
    return {"values": activate(x, top, indices, activation, renormalize), "indices": indices}


def activate(x: Any, top: Any, indices: Any, activation: str, renormalize: bool) -> Any:
    """Returns `values` for the elements `top`, which are at `indices` in their rows of x."""
    import torch

    if activation == "softmax":
        if renormalize:
            return top.softmax(1, dtype=torch.float32)
        return x.softmax(1, dtype=torch.float32).gather(1, indices)
    if activation == "sigmoid":
        if renormalize:
            # Dividing sigmoids by their sum would give 0/0 for logits below -88.
            return torch.nn.functional.logsigmoid(top.float()).softmax(1)
        return top.float().sigmoid()
    return top / top.sum(1, keepdim=True, dtype=torch.float32) if renormalize else top


class TorchTopk(TorchImplementation):
    compute = staticmethod(topk)
    # torch.topk takes equal values in no fixed order, and each of these has some among its greatest.
    known_faults = ("ties", "-inf", "NaN and +inf", "huge and tiny values")

    def inputs(self, problem: Problem) -> tuple[str, ...]:
        return ("x",)

    def options(self, problem: Problem, target: Target) -> Params:
        return Params(k=problem.k, activation=problem.activation, renormalize=problem.renormalize)


IMPLEMENTATION = TorchTopk()
