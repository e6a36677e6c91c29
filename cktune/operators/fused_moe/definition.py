"""Defines fused_moe: its options, tensors and check cases."""

import math
from collections.abc import Mapping, Sequence
from types import ModuleType

import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe import inputs as plain_inputs
from cktune.operators.fused_moe import routing
from cktune.operators.fused_moe.inputs import (
    BEYOND_FP16,
    NO_EXPERT,
    draw_biases,
    grown,
    matrix_shapes,
    weight_tensors,
    width_step,
)
from cktune.operators.fused_moe.native import Native
from cktune.operators.fused_moe.quantized import inputs as quantized_inputs
from cktune.operators.fused_moe.quantized.inputs import SMALL_TOKENS
from cktune.operators.fused_moe.reference import reference
from cktune.spec import quantization
from cktune.spec.check_inputs import as_cases
from cktune.spec.operator import Arrays, Operator, Work
from cktune.spec.quantization import format_of
from cktune.spec.setting import Setting
from cktune.spec.tensor import DTYPES, Array, Bounds, Tensor

# A sorted id has 24 bits for the token and 8 for the slot, and sorting counts the experts in LDS.
_LIMITS = {
    "tokens": 2**24 - 1,
    "hidden": 2**24,
    "intermediate": 2**24,
    "experts": 8192,
    "global_experts": 8192,
    "topk": 255,
}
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
            never_guessed=True,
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
        Setting("index_dtype", "int32", "the type of topk_ids", ("int32", "int64"), hint=True),
    )
    implementations = (Native(),)
    optional_edges = (NO_EXPERT, BEYOND_FP16, SMALL_TOKENS)
    # The second has more pairs than sorting has threads, and more slots than are summed in one batch.
    check_sizes = ("19x272x144x3x2", "53x16x16x6x5", "131x144x272x3x1")

    def unsupported(self, problem: Problem) -> str | None:
        if reason := quantization.misplaced_option(problem, self.options):
            return reason
        if problem != self.padded(problem):
            reason = f"hidden and intermediate must be multiples of {width_step(problem)}"
            return (
                f"{reason}, the columns that share a scale in {problem.quant}"
                if format_of(problem).group
                else reason
            )
        if problem.activation == "swiglu_oai" and problem.gating == "gate_only":
            return "swiglu_oai needs an up half, so gating=gate_up or interleaved"
        if problem.limit < 0:
            return "limit must be positive, or 0 for no clamp"
        if 0 < problem.global_experts < problem.experts:
            return "global_experts must be at least experts, which counts those on one GPU"
        if problem.topk > routing.routed_experts(problem):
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
        tensors = {
            "x": Tensor((tokens, hidden), problem.dtype),
            **weight_tensors(problem),
            "topk_ids": Tensor((tokens, topk), problem.index_dtype),
            "topk_weights": Tensor((tokens, topk), "fp32"),
        }
        if problem.global_experts:
            tensors["expert_map"] = Tensor((problem.global_experts,), "int32", any_alignment=True)
        return {**tensors, "out": Tensor((tokens, hidden), problem.dtype, "out")}

    def work(self, problem: Problem) -> Work:
        form, shapes = format_of(problem), matrix_shapes(problem).values()
        expert_bytes = sum(
            form.matrix_bytes(rows, columns) + 2 * rows * problem.bias for rows, columns in shapes
        )
        pairs = routing.local_pairs(problem)
        # A token with no expert here need not be read.
        token_bytes = 2 * problem.hidden * (min(problem.tokens, pairs) + problem.tokens)
        routing_bytes = problem.tokens * problem.topk * (4 + DTYPES[problem.index_dtype].itemsize)
        return Work(
            bytes=expert_bytes * routing.experts_used(problem) + token_bytes + routing_bytes,
            flops=2 * pairs * sum(rows * columns for rows, columns in shapes),
            operands=form.activations.code if form.activations else "fp16",
        )

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        drawn = {
            **_patterns(problem).draw_patterns(problem, rng),
            **draw_biases(problem, rng),
            **routing.draw_map(problem, rng),
        }
        routings = min(_MOST_ROUTINGS, max(4, _ROUTED_TOKENS // problem.tokens))
        places = np.concatenate([routing.draw_routing(problem, rng) for _ in range(routings)])
        return {
            **drawn,
            "topk_ids": routing.ids_of(places, drawn),
            "topk_weights": routing.draw_weights(problem, rng),
        }

    def more_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Arrays]:
        """Returns other tokens and routings, with routing weights that are large, tiny and zero.

        With a limit, a last case has tokens so large that it clamps many values.
        """
        cases = [
            {
                "x": _patterns(problem).draw_tokens(problem, rng),
                "topk_ids": routing.ids_of(routing.draw_routing(problem, rng), inputs),
                "topk_weights": weights,
            }
            for weights in routing.draw_unusual_weights(problem, rng)
        ]
        return [*cases, {"x": grown(problem, inputs["x"], max(problem.limit, 2))}] if problem.limit else cases

    def edge_inputs(
        self, problem: Problem, inputs: Arrays, rng: Generator
    ) -> Mapping[str, Arrays | Sequence[Arrays]]:
        local, elsewhere = np.split(np.arange(routing.routed_experts(problem)), [problem.experts])

        def among(*places: Array, count: int = 0) -> Array:
            first = np.concatenate(places)[: max(problem.topk, count)]
            return routing.ids_of(routing.draw_among(first, problem, rng), inputs)

        # Use the odd experts, so that the first is empty, and the last too where there are enough.
        few = among(local[1::2], local[::2], elsewhere, count=(problem.experts - 1) // 2)
        crowded = np.tile(np.concatenate([local[::-1], elsewhere])[: problem.topk], (problem.tokens, 1))
        broken = inputs["x"].copy()
        broken[0, -1] = np.nan
        unrouted = routing.with_ids_of_no_expert(problem, inputs["topk_ids"])
        edges: dict[str, Arrays | Sequence[Arrays]] = {
            "empty experts": {"topk_ids": few},
            "every token on the same experts, and a NaN in one": {
                "topk_ids": routing.ids_of(crowded, inputs),
                "x": broken,
            },
            NO_EXPERT: as_cases("topk_ids", unrouted, inputs["topk_ids"]),
        }
        if len(elsewhere) >= problem.topk:
            edges["no token for any local expert"] = {"topk_ids": among(elsewhere)}
        if problem.dtype == "bf16" and not problem.limit:
            edges[BEYOND_FP16] = {"x": grown(problem, inputs["x"], math.inf)}
        if format_of(problem).activations:
            edges[SMALL_TOKENS] = quantized_inputs.small_tokens(inputs["x"])
        return edges

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        return reference(problem, inputs, target)


def _patterns(problem: Problem) -> ModuleType:
    return plain_inputs if problem.quant == "none" else quantized_inputs


OPERATOR = FusedMoe()
