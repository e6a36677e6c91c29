"""Makes a backward pass through the tuned experts an error, where it would silently lose their gradients."""

from typing import Any, NoReturn

import torch

from cktune.core.errors import InputError


def refuse_backward(out: Any, *inputs: Any) -> Any:
    """Returns `out` as a function of `inputs` whose backward pass raises."""
    return _NoBackward.apply(out, *inputs)


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, out: Any, x: Any, weights: Any) -> Any:
        context.kinds = [(each.shape, each.dtype) for each in (x, weights)]
        return out.clone()

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        # torch.compile traces this even if it never runs, so only an operator may raise.
        zero = torch.ops.cktune.no_backward.default(gradient)
        return None, *(zero.to(dtype).expand(shape) for shape, dtype in context.kinds)


def _raise(_gradient: Any) -> NoReturn:
    raise InputError("The tuned experts have no backward pass. To train the model, call `restore` first.")


LIBRARY = torch.library.Library("cktune", "FRAGMENT")
LIBRARY.define("no_backward(Tensor gradient) -> Tensor")
LIBRARY.impl("no_backward", _raise, "CompositeExplicitAutograd")
torch.library.register_fake("cktune::no_backward", lambda gradient: gradient.new_empty(()), lib=LIBRARY)
