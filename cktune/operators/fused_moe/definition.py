"""What fused_moe computes."""

from collections.abc import Mapping, Sequence
from types import ModuleType

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe import inputs as plain_inputs
from cktune.operators.fused_moe.inputs import (
    BEYOND_FP16,
    NO_EXPERT,
    draw_among,
    draw_routing,
    draw_unusual_weights,
    draw_weights,
    experts_used,
    matrix_shapes,
    width_step,
)
from cktune.operators.fused_moe.native import Native
from cktune.operators.fused_moe.quantized import inputs as quantized_inputs
from cktune.operators.fused_moe.quantized.inputs import SMALL_TOKENS
from cktune.operators.fused_moe.reference import reference
from cktune.spec import quantization
from cktune.spec.check_inputs import as_cases, at_least_rows
from cktune.spec.operator import Arrays, Operator, Work
from cktune.spec.quantization import format_of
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
        Setting(
            "gating",
            "gate_up",
            "w1's rows: the gate and then an up half, the gate alone, or gate and up by turns",
            ("gate_up", "gate_only", "interleaved"),
        ),
        Setting(
            "activation",
            "silu",
            "of the gate; gelu is the tanh form, and swiglu_oai is gpt-oss's",
            ("silu", "gelu", "relu2", "swiglu_oai"),
        ),
        Setting(
            "routing",
            "uniform",
            "skewed: the n-th expert is 1/n as popular",
            ("uniform", "skewed"),
            hint=True,
        ),
        *quantization.OPTIONS,
        Setting("limit", 0.0, "clamps the gate from above and the up half on both sides; 0 for no clamp"),
        Setting("bias", False, "whether the tensors w1_bias and w2_bias are added after each GEMM"),
        Setting("weight_on", "output", "what the routing weight multiplies", ("output", "input")),
        Setting("global_experts", 0, "experts on all GPUs, which expert_map maps; 0 for no map", minimum=0),
        Setting("index_dtype", "int32", "the type of topk_ids", ("int32", "int64")),
    )
    implementations = (Native(),)
    optional_edges = (NO_EXPERT, BEYOND_FP16, SMALL_TOKENS)
    # The second has more pairs than sorting has threads, and more slots than are summed in one batch.
    check_sizes = ("19x272x144x3x2", "53x16x16x6x5", "131x144x272x3x1")

    def unsupported(self, problem: Problem) -> str | None:
        if reason := quantization.misplaced_option(problem):
            return reason
        if problem != self.padded(problem):
            reason = f"hidden and intermediate must be multiples of {width_step(problem)}"
            return (
                f"{reason}, the columns that share a scale in {problem.quant}"
                if format_of(problem).group
                else reason
            )
        if problem.topk > problem.experts:
            return "topk must be at most the number of experts"
        for name, limit in _LIMITS.items():
            if problem[name] > limit:
                return f"{name} must be at most {limit}"
        if problem.tokens * problem.topk > _MAX_PAIRS:
            return "tokens times topk must be at most 2^30"
        return None

    def padded(self, problem: Problem) -> Problem:
        step = width_step(problem)
        return problem.replace(**{n: ceil_div(problem[n], step) * step for n in ("hidden", "intermediate")})

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        tokens, hidden, topk = problem.tokens, problem.hidden, problem.topk
        w1, w2 = (
            format_of(problem).tensors(name, problem.experts, *shape, problem.dtype)
            for name, shape in matrix_shapes(problem).items()
        )
        return {
            "x": Tensor((tokens, hidden), problem.dtype),
            **w1,
            **w2,
            "topk_ids": Tensor((tokens, topk), "int32"),
            "topk_weights": Tensor((tokens, topk), "fp32"),
            "out": Tensor((tokens, hidden), problem.dtype, "out"),
        }

    def work(self, problem: Problem) -> Work:
        shapes, pairs = matrix_shapes(problem).values(), problem.tokens * problem.topk
        expert_bytes = sum(format_of(problem).matrix_bytes(*shape) for shape in shapes)
        activations = format_of(problem).activations
        return Work(
            bytes=expert_bytes * experts_used(problem) + 4 * problem.tokens * problem.hidden + 8 * pairs,
            flops=2 * pairs * sum(rows * columns for rows, columns in shapes),
            operands=activations.code if activations else "fp16",
        )

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        used = experts_used(problem)
        routings = min(_MOST_ROUTINGS, max(4, _ROUTED_TOKENS // problem.tokens))
        return {
            **_patterns(problem).draw_patterns(problem, rng),
            "topk_ids": np.concatenate([draw_routing(problem, used, rng) for _ in range(routings)]),
            "topk_weights": draw_weights(problem, rng),
        }

    def more_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Arrays]:
        """Returns other tokens and routings, with routing weights that are large, tiny and zero."""
        used = experts_used(problem)
        return [
            {
                "x": _patterns(problem).draw_tokens(problem, rng),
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
            **(
                {SMALL_TOKENS: quantized_inputs.small_tokens(inputs["x"])}
                if format_of(problem).activations
                else {}
            ),
        }

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        return reference(problem, inputs, target)


def _patterns(problem: Problem) -> ModuleType:
    return plain_inputs if problem.quant == "none" else quantized_inputs


OPERATOR = FusedMoe()
