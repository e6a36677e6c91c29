"""Runs a Python provider's plan in this process, for what a worker on the cpu device cannot show."""

import numpy as np

from cktune.spec.arrays import to_numpy, to_torch


def draw(operator, problem, target):
    """Returns the operator's inputs, and every input tensor filled with them."""
    specs = operator.tensors(problem, target)
    drawn = operator.inputs(problem, np.random.default_rng(0))
    inputs = {name: array.astype(specs[name].numpy) for name, array in drawn.items()}
    return inputs, {name: to_torch(np.resize(array, specs[name].shape)) for name, array in inputs.items()}


def run_plan(plan, tensors):
    """Makes the plan's layout in dirty buffers, and returns what its call returns."""
    import torch

    if plan.layout:
        buffers = {
            name: torch.full((size,), -1, dtype=torch.int8) for name, size in plan.layout.buffers.items()
        }
        tensors = tensors | buffers
        plan.layout.call.function(tensors, **plan.layout.call.keywords)
    return plan.call.function({name: tensors[name] for name in plan.call.tensors}, **plan.call.keywords)


def share_outside(out, bounds):
    values = to_numpy(out.contiguous())
    low, high = (np.resize(limit.astype(values.dtype), values.shape) for limit in (bounds.low, bounds.high))
    return float(np.mean(~((low <= values) & (values <= high))))
