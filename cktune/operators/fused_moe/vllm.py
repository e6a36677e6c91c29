"""The `vllm` provider."""

import numpy as np

from cktune.core.params import Config, Problem
from cktune.core.server_choices import Entry
from cktune.core.target import Target
from cktune.operators.fused_moe.reference import reference_for_server
from cktune.operators.fused_moe.routing import routed_experts
from cktune.operators.fused_moe.server import ServerMoe
from cktune.operators.fused_moe.serving.formats import Limits
from cktune.spec.operator import Arrays
from cktune.spec.quantization import format_of
from cktune.spec.tensor import Bounds

_MOST_EXPERTS = 992
_ACTIVATIONS = {
    ("gate_up", "silu"): Limits(any_positive=True),
    ("gate_up", "gelu"): Limits(),
    ("gate_up", "swiglu_oai"): Limits((), any_positive=True),
    ("interleaved", "swiglu_oai"): Limits((7,)),
    **{("gate_only", activation): Limits() for activation in ("silu", "gelu", "relu2")},
}


def _reference(problem: Problem, inputs: Arrays, target: Target) -> dict[str, Bounds]:
    if problem.weight_on == "input":
        # vLLM weights each token in 16 bits, before it quantises. There is one slot.
        x, weights = inputs["x"].reshape(-1, problem.hidden), inputs["topk_weights"]
        weighted = x[np.arange(problem.tokens) % len(x)] * weights.astype(x.dtype)
        inputs = {**inputs, "x": weighted, "topk_weights": np.ones_like(weights)}
    return reference_for_server(problem.replace(weight_on="output"), inputs, target, "vllm")


class Vllm(ServerMoe):
    provider = "vllm"
    requirements = ("vllm>=0.22",)
    coarser_reference = staticmethod(_reference)
    activations = _ACTIVATIONS

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if problem.weight_on == "input" and problem.topk > 1:
            return "vLLM weights the input only where topk is 1"
        if routed_experts(problem) > _MOST_EXPERTS:
            return f"vLLM sorts {_MOST_EXPERTS} experts at most"
        if format_of(problem).bits == 8 and problem.dtype != "bf16":
            return "vLLM rounds its fp8 GEMMs to bf16 in any model. Use --dtype bf16, which has the same file"
        return super().unsupported(problem, target)

    def launcher_picks_tiles(self, problem: Problem) -> bool:
        return bool(problem.quant == "int4")

    def added_keys(self, problem: Problem) -> Entry:
        # The launcher of the int4 kernel alone does not supply this.
        return {"SPLIT_K": 1} if problem.quant == "int4" else {}

    def implied_keys(self, problem: Problem) -> Entry:
        if problem.quant == "int4":
            return super().implied_keys(problem)
        return {**super().implied_keys(problem), "SPLIT_K": 1, "USE_TMA": problem.quant == "fp8_block"}

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        step = config.BLOCK_SIZE_K
        if problem.quant == "int4" and step and (problem.hidden % step or problem.intermediate % step):
            return "vLLM's int4 kernel reads past the weights in a K step that is not whole"
        return super().wasteful(problem, config, target)


IMPLEMENTATION = Vllm()
