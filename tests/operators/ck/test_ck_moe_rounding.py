"""The MoE's bounds against a NumPy model of CK's arithmetic: its rounding passes, and lost work does not."""

import numpy as np
import pytest

from cktune.bench.cases import make_cases, with_reference
from cktune.devices.targets import find_target
from cktune.operators.fused_moe.arithmetic import activate
from cktune.operators.fused_moe.ck import IMPLEMENTATION
from cktune.operators.registry import find_operator
from cktune.spec.problem import make_problem

SLICE = 512
MOE = find_operator("fused_moe")


def ordinary_case(size, dtype):
    problem = make_problem(MOE, dict(zip(MOE.dimensions, size, strict=True)), dtype)
    target = find_target("gfx942")
    cases = make_cases(MOE, problem, target, seed=0)[:1]
    return problem, with_reference(IMPLEMENTATION.coarser_reference, cases, MOE, problem, target)[0]


def partial_sums(problem, inputs):
    """What CK's blocks add to `out`, as [token, addition, column]: one for each slot and slice of y."""
    tokens, hidden, width = problem.tokens, problem.hidden, problem.intermediate
    narrow = inputs["x"].dtype
    x, w1, w2 = (inputs[name].astype(np.float32) for name in ("x", "w1", "w2"))
    z = (x @ w1.T)[np.arange(tokens) % len(x)]
    parts = np.zeros((tokens, problem.topk, width // SLICE, hidden), narrow)
    for expert in range(problem.experts):
        rows, slots = np.nonzero(inputs["topk_ids"][:tokens] == expert)
        gate, up = np.split(z[rows][:, (2 * width * expert + np.arange(2 * width)) % len(w1)], 2, axis=1)
        y = (activate(gate, "silu") * up).astype(narrow).astype(np.float32)
        down = w2[(hidden * expert + np.arange(hidden)) % len(w2)]
        for index, start in enumerate(range(0, width, SLICE)):
            product = y[:, start : start + SLICE] @ down[:, start : start + SLICE].T
            parts[rows, slots, index] = product * inputs["topk_weights"][rows, slots, None]
    return parts.reshape(tokens, -1, hidden)


def added_atomically(parts, order):
    out = np.zeros_like(parts[:, 0])
    for index in order:
        out = (out.astype(np.float32) + parts[:, index].astype(np.float32)).astype(parts.dtype)
    return out


def wrong(out, bounds, shrunk=1):
    out, low, high = (array.astype(np.float64) for array in (out, bounds.low, bounds.high))
    return ~(np.abs(out - (low + high) / 2) <= shrunk * (high - low) / 2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("size", [(256, 256, 14336, 8, 2), (256, 256, 2048, 32, 8), (256, 256, 512, 4, 1)])
def test_any_order_of_additions_passes_and_a_lost_or_repeated_one_fails(size, dtype):
    problem, case = ordinary_case(size, dtype)
    parts, bounds = partial_sums(problem, case.inputs), case.bounds["out"]
    in_turn, rng = np.arange(parts.shape[1]), np.random.default_rng(0)
    for order in (in_turn, in_turn[::-1], *(rng.permutation(in_turn) for _ in range(3))):
        # Real outputs have a thousand times as many elements, so these must pass with room to spare.
        assert not wrong(added_atomically(parts, order), bounds, shrunk=0.6 if len(order) > 1 else 1).any()
    for order in (in_turn[1:], [*in_turn, 0]):
        # It shows in every 128 columns of every token, which is the least that a block stores.
        assert wrong(added_atomically(parts, order), bounds).reshape(-1, 128).any(axis=1).all()
