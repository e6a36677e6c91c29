"""Runs topk with torch.topk. It activates in fp32, so the operator's own bounds hold."""

import math
from collections.abc import Callable
from typing import Any

from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.operators.torch_base import Tensors, TorchImplementation

# Below this, softplus(x) is exp(x) to fp32's precision.
_EXPONENTIAL_BELOW = -20.0


def _top(x: Any, k: int) -> Any:
    return x.topk(k)


def topk(
    x: Any,
    k: int,
    activation: str,
    renormalize: bool,
    bias: Any = None,
    groups: int = 1,
    top_groups: int = 1,
    group_score: str = "top2",
    scale: float = 1.0,
    top_of: Callable[[Any, int], Any] = _top,
) -> Tensors:
    """`top_of` returns the k greatest of each row and their columns, and so decides ties."""
    import torch

    if bias is None and top_groups == groups:
        # Ranking comes first, since an activation can round different logits to one value.
        top, indices = top_of(x, k)
        values = activate(x, top, indices, activation, renormalize)
    else:
        plain = x.softmax(1, dtype=torch.float32) if activation == "softmax" else _each(x, activation)
        scores = _nan_as_inf(plain if bias is None else plain + bias)
        if top_groups < groups:
            grouped = scores.unflatten(1, (groups, -1))
            best = grouped.topk(2).values.sum(2) if group_score == "top2" else grouped.amax(2)
            kept = top_of(_nan_as_inf(best), top_groups)[1]
            left_out = torch.ones_like(best, dtype=torch.bool).scatter(1, kept, False)
            scores = grouped.masked_fill(left_out[..., None], -math.inf).flatten(1)
        indices = top_of(scores, k)[1]
        values = plain.gather(1, indices)
        if renormalize:
            shares = activate(x, x.gather(1, indices), indices, activation, renormalize)
            values = shares.where(~values.isnan(), math.nan)
    return {"values": values if scale == 1 else values.float() * scale, "indices": indices}


def activate(x: Any, top: Any, indices: Any, activation: str, renormalize: bool) -> Any:
    """Returns `values` for the elements `top`, which are at `indices` in their rows of x."""
    import torch

    if not renormalize:
        if activation == "softmax":
            return x.softmax(1, dtype=torch.float32).gather(1, indices)
        return top if activation == "none" else _each(top, activation)
    if activation == "softmax":
        return top.softmax(1, dtype=torch.float32)
    if activation == "sigmoid":
        # Dividing sigmoids by their sum would give 0/0 for logits below -88.
        return torch.nn.functional.logsigmoid(top.float()).softmax(1)
    if activation == "sqrt_softplus":
        top = _sqrt_softplus(top.float(), top.float().amax(1, keepdim=True).clamp(max=_EXPONENTIAL_BELOW))
    return top / top.sum(1, keepdim=True, dtype=torch.float32)


def _each(x: Any, activation: str) -> Any:
    """Applies any activation but softmax, in fp32."""
    if activation == "sqrt_softplus":
        return _sqrt_softplus(x.float(), _EXPONENTIAL_BELOW)
    return x.float().sigmoid() if activation == "sigmoid" else x.float()


def _sqrt_softplus(x: Any, shift: Any) -> Any:
    """Takes the root of a very negative x in the exponent, less `shift`, so that it does not underflow."""
    from torch.nn.functional import softplus

    return (
        softplus(x.clamp(min=_EXPONENTIAL_BELOW)).sqrt()
        * ((x.clamp(max=_EXPONENTIAL_BELOW) - shift) / 2).exp()
    )


def _nan_as_inf(scores: Any) -> Any:
    return scores.nan_to_num(math.inf, math.inf, -math.inf)


class TorchTopk(TorchImplementation):
    revision = 2
    compute = staticmethod(topk)
    # torch.topk takes equal values in no fixed order, and each of these has some among its greatest.
    known_faults = ("ties", "-inf", "NaN and +inf", "huge and tiny values")

    def inputs(self, problem: Problem) -> tuple[str, ...]:
        return ("x", "bias") if problem.bias else ("x",)

    def options(self, problem: Problem, target: Target) -> Params:
        names = ("k", "activation", "renormalize", "groups", "top_groups", "group_score", "scale")
        return Params({name: problem[name] for name in names})


IMPLEMENTATION = TorchTopk()
