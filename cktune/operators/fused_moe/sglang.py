"""The `sglang` provider."""

from collections.abc import Mapping

from cktune.core.params import Problem
from cktune.core.server_choices import Entry
from cktune.core.target import Target
from cktune.operators.fused_moe.reference import reference_for_server
from cktune.operators.fused_moe.server import ServerMoe
from cktune.operators.fused_moe.serving.formats import Limits
from cktune.spec.operator import Arrays
from cktune.spec.quantization import format_of
from cktune.spec.tensor import Bounds

_ACTIVATIONS = {
    ("gate_up", "silu"): Limits((0, 10)),
    ("gate_up", "gelu"): Limits(),
    **{(gating, "swiglu_oai"): Limits((), any_positive=True) for gating in ("gate_up", "interleaved")},
    **{("gate_only", activation): Limits() for activation in ("silu", "relu2")},
}


def _reference(problem: Problem, inputs: Arrays, target: Target) -> dict[str, Bounds]:
    return reference_for_server(problem, inputs, target, "sglang")


class Sglang(ServerMoe):
    provider = "sglang"
    requirements = ("sglang>=1.0",)
    coarser_reference = staticmethod(_reference)
    activations = _ACTIVATIONS

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if (problem.gating, problem.activation) == ("gate_only", "gelu"):
            return "SGLang has the tanh form of GELU only with gating=gate_up"
        if problem.bias and problem.weight_on == "input":
            return "with weight_on=input, SGLang weights the bias too"
        if (
            problem.activation == "silu"
            and problem.limit
            and target.vendor == "amd"
            and not problem.global_experts
        ):
            return "on AMD, SGLang's Triton MoE clamps SiLU only under expert parallelism"
        if format_of(problem).activations and problem.activation == "gelu" and target.vendor == "nvidia":
            return "on NVIDIA, SGLang's GELU is good to 11 bits, so it gets other fp8 codes"
        return super().unsupported(problem, target)

    def named_widths(self, problem: Problem) -> Mapping[str, int]:
        # It counts the bytes of a row of w2, and each holds two int4 weights.
        return {
            **super().named_widths(problem),
            "N": problem.intermediate // (2 if problem.quant == "int4" else 1),
        }

    def implied_keys(self, problem: Problem) -> Entry:
        return {**super().implied_keys(problem), "USE_TMA": False}


IMPLEMENTATION = Sglang()
