"""The inputs, the reference and its tolerance."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.bench.cases import make_cases, with_reference
from cktune.devices.targets import find_target
from cktune.operators.fused_moe.definition import OPERATOR
from cktune.operators.fused_moe.reference import reference_for_ck
from cktune.operators.fused_moe.routing import draw_routing, experts_used
from cktune.spec.tensor import DTYPES
from cktune.workloads.selection import Selection

TARGET = find_target("gfx942")
MIXTRAL, QWEN3, DEEPSEEK = "4096x14336x8x2", "2048x768x128x8", "7168x2048x256x8"


def problem_of(size, dtype=None, **options):
    return Selection(OPERATOR, [size], dtype, options).problems()[0]


class Layer:
    """One token at a time, through the tensors as the device fills them."""

    def __init__(self, problem):
        self.problem, self.cases = problem, make_cases(OPERATOR, problem, TARGET, seed=0)
        self.inputs = {name: array.astype(np.float32) for name, array in self.cases[0].inputs.items()}
        self.ids = self.cases[0].inputs["topk_ids"]

    def narrow(self, values):
        return values.astype(DTYPES[self.problem.dtype]).astype(np.float32)

    def times(self, name, expert, height, vector, columns=slice(None)):
        rows = self.inputs[name]
        return (rows[:, columns] @ vector[columns])[
            np.arange(expert * height, (expert + 1) * height) % len(rows)
        ]

    def y(self, token, expert, dropped=slice(0)):
        x, width = self.inputs["x"][token % len(self.inputs["x"])].copy(), self.problem.intermediate
        x[dropped] = 0
        z = self.times("w1", expert, width * (1 + (self.problem.gating == "gate_up")), x).astype(np.float64)
        gate, up = z[:width], z[width:] if len(z) > width else 1
        if self.problem.activation == "silu":
            return self.narrow(gate / (1 + np.exp(-gate)) * up)
        return self.narrow(
            gate / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))) * up
        )

    def out(self, token, fault=None, at=slice(0), like_ck=False):
        """A fault strikes only the token's last expert."""
        total, hidden = np.zeros(self.problem.hidden, np.float32), self.problem.hidden
        for slot, expert in enumerate(self.ids[token].tolist()):
            struck = fault if slot == self.problem.topk - 1 else None
            expert = (expert + (struck == "misrouted")) % self.problem.experts
            y = self.y(token, expert, at if struck == "gate K step" else slice(0))
            y[at if struck == "down K step" else slice(0)] = 0
            weight, step = self.inputs["topk_weights"][token, slot], 512 if like_ck else len(y)
            for first in range(0, len(y), step):
                total += self.narrow(weight * self.times("w2", expert, hidden, y, slice(first, first + step)))
                total = self.narrow(total) if like_ck else total
        return self.narrow(total)

    def accepts(self, token, out):
        bounds = self.cases[0].bounds["out"]
        return bool(np.all((bounds.low[token] <= out) & (out <= bounds.high[token])))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("options", [{}, {"gating": "gate_only", "activation": "gelu"}])
@pytest.mark.parametrize("size", ["5x48x32x2x2", "300x1056x528x5x3"])
def test_the_reference_is_the_layer_whether_or_not_rows_repeat(size, options, dtype):
    layer = Layer(problem_of(size, dtype, **options))
    assert all(layer.accepts(token, layer.out(token)) for token in range(layer.problem.tokens))


@pytest.mark.slow
@pytest.mark.parametrize("model", [MIXTRAL, QWEN3, DEEPSEEK])
def test_at_real_sizes_rounding_passes_and_one_token_s_fault_does_not(model):
    layer = Layer(problem_of(f"4x{model}"))
    assert sum(array.nbytes for array in layer.cases[0].inputs.values()) < 16 << 20
    for token in range(4):
        assert layer.accepts(token, layer.out(token))
        for fault in ("misrouted", "gate K step", "down K step"):
            assert not layer.accepts(token, layer.out(token, fault, slice(160 * token, 160 * token + 16))), (
                fault
            )


def test_ck_s_running_sums_need_bounds_of_their_own():
    layer = Layer(problem_of(f"4x{MIXTRAL}"))
    outs = [layer.out(token, like_ck=True) for token in range(4)]
    assert not all(map(layer.accepts, range(4), outs))
    layer.cases = with_reference(reference_for_ck, layer.cases, OPERATOR, layer.problem, TARGET)
    assert all(map(layer.accepts, range(4), outs))
    assert not layer.accepts(0, layer.out(0, "misrouted"))
    assert not layer.accepts(0, layer.out(0, "gate K step", slice(128)))


@pytest.mark.parametrize("size", [f"1x{MIXTRAL}", f"1x{DEEPSEEK}", f"1x{16 * 131}x{16 * 251}x9x2"])
def test_no_two_matrices_start_on_the_same_row_of_a_pattern(size):
    problem = problem_of(size)
    inputs = OPERATOR.inputs(problem, np.random.default_rng(0))
    matrices = {"w1": (2 * problem.experts, problem.intermediate), "w2": (problem.experts, problem.hidden)}
    for name, (count, height) in matrices.items():
        assert len({index * height % len(inputs[name]) for index in range(count)}) == count


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(1, 90), st.integers(1, 70), st.integers(1, 9), st.sampled_from(["uniform", "skewed"]))
def test_every_routing_uses_the_experts_that_the_bytes_count(tokens, experts, topk, routing):
    problem = problem_of(f"{tokens}x16x32x{experts}x{min(topk, experts)}", routing=routing)
    ordinary, *edges = make_cases(OPERATOR, problem, TARGET, seed=tokens)
    used = OPERATOR.work(problem).bytes - 4 * tokens * 16 - 8 * tokens * problem.topk
    routings = ordinary.inputs["topk_ids"].reshape(-1, tokens, problem.topk)
    assert len(routings) > 1
    assert {len(np.unique(ids)) * 2 * 3 * 16 * 32 for ids in routings} == {used}
    for ids in (*routings, *(edge.inputs["topk_ids"] for edge in edges if edge.edge != "ids of no expert")):
        assert np.all(np.diff(np.sort(ids), prepend=-1, append=experts) > 0)


def test_uniform_routing_leaves_as_many_experts_idle_as_chance_does():
    assert experts_used(problem_of(f"32x{QWEN3}")) == round(128 * (1 - (1 - 8 / 128) ** 32))


def test_skewed_routing_crowds_a_few_experts():
    def busiest(routing):
        problem = problem_of(f"4096x{QWEN3}", routing=routing)
        counts = np.bincount(draw_routing(problem, np.random.default_rng(0)).ravel())
        return counts.max() / counts.mean()

    assert busiest("uniform") < 1.3
    assert busiest("skewed") > 10


def test_the_edge_cases_empty_and_crowd_the_experts():
    *_, empty, crowded, unrouted = Layer(problem_of("50x16x16x8x1", "fp16")).cases
    assert set(empty.inputs["topk_ids"].ravel().tolist()) == {1, 3, 5}
    assert set(crowded.inputs["topk_ids"].ravel().tolist()) == {7}
    assert unrouted.inputs["topk_ids"][:2].tolist() == [[-1], [8]]
    assert not unrouted.bounds["out"].low[:2].any() and not unrouted.bounds["out"].high[:2].any()
    assert (
        np.isnan(crowded.bounds["out"].low.astype(np.float32)).all(axis=1).tolist() == [True] + [False] * 49
    )
