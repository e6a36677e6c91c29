"""The activations, clamps, biases and routing that the references of all formats share."""

from collections.abc import Iterator

import numpy as np

from cktune.core.params import Problem
from cktune.operators.fused_moe.routing import local_experts
from cktune.spec.operator import Arrays
from cktune.spec.tensor import Array

OAI_SLOPE = 1.702
"""What multiplies the gate inside the sigmoid of swiglu_oai."""
_SLOPES = {"silu": 1, "swiglu_oai": OAI_SLOPE}


def activate(z: Array, activation: str) -> Array:
    """Applies an activation to the gate. GELU is the tanh form, as in CK's kernel."""
    if activation == "relu2":
        return np.asarray(np.maximum(z, 0) ** 2)
    slope = 2 * (0.797885 + 0.035677 * z * z) if activation == "gelu" else _SLOPES[activation]
    return np.asarray(z / (1 + np.exp(-z * slope)))


def clamped_gate(gate: Array, problem: Problem) -> Array:
    clamped: Array = np.minimum(gate, problem.limit) if problem.limit else gate
    return clamped


def up_factor(up: Array, problem: Problem) -> Array:
    """Returns what multiplies the activated gate."""
    up = up.clip(-problem.limit, problem.limit) if problem.limit else up
    return up + 1 if problem.activation == "swiglu_oai" else up


def expert_pairs(problem: Problem, inputs: Arrays) -> Iterator[tuple[int, Array, Array]]:
    """Yields each local expert that has work, its tokens, and a column of their routing weights."""
    experts = local_experts(inputs)
    for expert in map(int, np.intersect1d(experts, np.arange(problem.experts))):
        tokens, slots = np.nonzero(experts == expert)
        yield expert, tokens, inputs["topk_weights"][tokens, slots, None]


def bias_of(inputs: Arrays, name: str, rows: Array) -> Array:
    """Returns the biases of these rows of w1 or w2, counted through all the experts, or zeros."""
    pattern = inputs.get(f"{name}_bias", np.zeros(1))
    return pattern.reshape(-1).take(rows % pattern.size).astype(np.float32)
