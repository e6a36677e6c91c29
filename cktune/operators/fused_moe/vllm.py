"""The `vllm` provider."""

from cktune.core.params import Config, Problem
from cktune.core.server_choices import Entry
from cktune.core.target import Target
from cktune.operators.fused_moe.reference import reference_for_servers
from cktune.operators.fused_moe.server import ServerMoe
from cktune.spec.operator import Arrays
from cktune.spec.quantization import format_of
from cktune.spec.tensor import Bounds

_MOST_EXPERTS = 992


def _reference(problem: Problem, inputs: Arrays, target: Target) -> dict[str, Bounds]:
    return reference_for_servers(problem, inputs, target, ["vllm"])


class Vllm(ServerMoe):
    provider = "vllm"
    requirements = ("vllm>=0.22",)
    coarser_reference = staticmethod(_reference)

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if problem.experts > _MOST_EXPERTS:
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
