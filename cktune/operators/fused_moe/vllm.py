"""The `vllm` provider."""

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.server import ServerMoe

_MOST_EXPERTS = 992


class Vllm(ServerMoe):
    provider = "vllm"
    requirements = ("vllm>=0.22",)

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        return f"vLLM sorts {_MOST_EXPERTS} experts at most" if problem.experts > _MOST_EXPERTS else None


IMPLEMENTATION = Vllm()
