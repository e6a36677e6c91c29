"""The Triton MoE of vLLM or SGLang."""

from collections.abc import Mapping, Sequence

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.fused_moe.inputs import weight_tensors
from cktune.operators.fused_moe.routing import routing_names
from cktune.operators.fused_moe.serving.formats import TYPE_NAMES, Limits
from cktune.operators.serving.base import ServerKernel
from cktune.operators.serving.tiles import LAUNCH_PARAMETERS
from cktune.spec.quantization import format_of
from cktune.spec.setting import Setting
from cktune.spec.tensor import Tensor
from cktune.store.files import SWEEPS


class ServerMoe(ServerKernel):
    operator = "fused_moe"
    rows = "tokens"
    parameters = (
        Setting("BLOCK_SIZE_M", 64, "sorted rows in a tile"),
        Setting("BLOCK_SIZE_N", 64, "columns in a tile; 0 leaves it to vLLM's int4 launcher", minimum=0),
        Setting("BLOCK_SIZE_K", 32, "the step along the summed axis; 0 likewise", minimum=0),
        *LAUNCH_PARAMETERS,
    )
    sweep = SWEEPS / "servers" / "fused_moe.toml"
    activations: Mapping[tuple[str, str], Limits]
    """The clamps that the server has, by gating and activation."""

    def weights(self, problem: Problem) -> Mapping[str, Tensor]:
        return weight_tensors(problem)

    def other_tensors(self, problem: Problem) -> Sequence[str]:
        return "x", *routing_names(problem), "out"

    def named_widths(self, problem: Problem) -> Mapping[str, int]:
        return {"E": problem.experts, "N": problem.intermediate}

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if problem.quant not in TYPE_NAMES:
            return f"the Triton MoE that {self.provider} reads config files for has no {problem.quant}"
        if reason := super().unsupported(problem, target):
            return reason
        if problem.bias and problem.quant == "int4":
            return f"{self.provider}'s int4 kernel adds no bias"
        limits = self.activations.get((problem.gating, problem.activation))
        form = f"activation={problem.activation} with gating={problem.gating}"
        if limits is None:
            return f"{self.provider}'s Triton MoE has no {form}"
        if not limits.admit(problem.limit):
            return f"{self.provider}'s Triton MoE has {form} only {limits}"
        return None

    def unsupported_on_cpu(self, problem: Problem) -> str | None:
        if problem.dtype == "bf16" and format_of(problem).bits != 8:
            return "Triton's interpreter is wrong in bf16, so use --dtype fp16"
        return None
