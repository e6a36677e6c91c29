"""The `sglang` provider."""

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.server import ServerMoe


class Sglang(ServerMoe):
    provider = "sglang"
    requirements = ("sglang>=1.0",)

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if (problem.gating, problem.activation) == ("gate_only", "gelu"):
            return "SGLang has the tanh form of GELU only with gating=gate_up"
        return None


IMPLEMENTATION = Sglang()
