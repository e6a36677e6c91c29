"""What fused_moe computes."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import (
    BEYOND_FP16,
    NO_EXPERT,
    SIZE_STEP,
    draw_among,
    draw_patterns,
    draw_routing,
    draw_tokens,
    draw_unusual_weights,
    draw_weights,
    experts_used,
    w1_parts,
)
from cktune.operators.fused_moe.native import Native
from cktune.operators.fused_moe.reference import reference
from cktune.spec.check_inputs import as_cases, at_least_rows
from cktune.spec.operator import Arrays, Operator, Work
from cktune.spec.setting import Setting
from cktune.spec.tensor import Bounds, Tensor

# A sorted id has 24 bits for the token and 8 for the slot, and sorting counts the experts in LDS.
_LIMITS = {"tokens": 2**24 - 1, "hidden": 2**24, "intermediate": 2**24, "experts": 8192, "topk": 255}
_MAX_PAIRS = 2**30
# Cold timing gives each launch of a sample a routing of its own. Large problems have few launches.
_MOST_ROUTINGS, _ROUTED_TOKENS = 128, 4096


class FusedMoe(Operator):
    """Send each token through its top-k experts' gated MLPs, and sum the results by routing weight."""

    name = "fused_moe"
    revision = 3
    dimensions = ("tokens", "hidden", "intermediate", "experts", "topk")
    options = (
        Setting("gating", "gate_up", "whether w1 has an up half after its gate", ("gate_up", "gate_only")),
        Setting("activation", "silu", "of the gate; gelu is the tanh form", ("silu", "gelu")),
        Setting(
            "routing",
            "uniform",
            "skewed: the n-th expert is 1/n as popular",
            ("uniform", "skewed"),
            hint=True,
        ),
    )
    implementations = (Native(),)
    optional_edges = (NO_EXPERT, BEYOND_FP16)
    # The second has more pairs than sorting has threads, and more slots than are summed in one batch.
    check_sizes = ("19x272x144x3x2", "53x16x16x6x5", "131x144x272x3x1")

    def unsupported(self, problem: Problem) -> str | None:
        if problem.hidden % SIZE_STEP or problem.intermediate % SIZE_STEP:
            return f"hidden and intermediate must be multiples of {SIZE_STEP}"
        if problem.topk > problem.experts:
            return "topk must be at most the number of experts"
        for name, limit in _LIMITS.items():
            if problem[name] > limit:
                return f"{name} must be at most {limit}"
        if problem.tokens * problem.topk > _MAX_PAIRS:
            return "tokens times topk must be at most 2^30"
        return None

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        tokens, hidden, intermediate, experts, topk = (problem[name] for name in self.dimensions)
        return {
            "x": Tensor((tokens, hidden), problem.dtype),
            "w1": Tensor((experts, w1_parts(problem) * intermediate, hidden), problem.dtype),
            "w2": Tensor((experts, hidden, intermediate), problem.dtype),
            "topk_ids": Tensor((tokens, topk), "int32"),
            "topk_weights": Tensor((tokens, topk), "fp32"),
            "out": Tensor((tokens, hidden), problem.dtype, "out"),
        }

    def work(self, problem: Problem) -> Work:
        expert = (w1_parts(problem) + 1) * problem.hidden * problem.intermediate
        pairs = problem.tokens * problem.topk
        return Work(
            bytes=2 * expert * experts_used(problem) + 4 * problem.tokens * problem.hidden + 8 * pairs,
            flops=2 * expert * pairs,
        )

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        used = experts_used(problem)
        routings = min(_MOST_ROUTINGS, max(4, _ROUTED_TOKENS // problem.tokens))
        return {
            **draw_patterns(problem, rng),
            "topk_ids": np.concatenate([draw_routing(problem, used, rng) for _ in range(routings)]),
            "topk_weights": draw_weights(problem, rng),
        }

    def more_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Arrays]:
        """Returns other tokens and routings, with routing weights that are large, tiny and zero."""
        used = experts_used(problem)
        return [
            {
                "x": draw_tokens(problem, rng),
                "topk_ids": draw_routing(problem, used, rng),
                "topk_weights": weights,
            }
            for weights in draw_unusual_weights(problem, rng)
        ]

    def edge_inputs(
        self, problem: Problem, inputs: Arrays, rng: Generator
    ) -> Mapping[str, Arrays | Sequence[Arrays]]:
        experts = np.arange(problem.experts)
        # Use the odd experts, so that the first is empty, and the last too where there are enough.
        few = np.concatenate([experts[1::2], experts[::2]])[: max(problem.topk, (problem.experts - 1) // 2)]
        crowded = np.tile(experts[::-1][: problem.topk], (problem.tokens, 1))
        broken = inputs["x"].copy()
        broken[0, -1] = np.nan
        unrouted = at_least_rows(inputs["topk_ids"], 2)
        unrouted[0::3, 0], unrouted[1::3, -1] = -1, problem.experts
        return {
            "empty experts": {"topk_ids": draw_among(few, problem, rng)},
            "every token on the same experts, and a NaN in one": {"topk_ids": crowded, "x": broken},
            NO_EXPERT: as_cases("topk_ids", unrouted, inputs["topk_ids"]),
            **({BEYOND_FP16: {"x": inputs["x"] * 2.0**20}} if problem.dtype == "bf16" else {}),
        }

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        return reference(problem, inputs, target)


OPERATOR = FusedMoe()
