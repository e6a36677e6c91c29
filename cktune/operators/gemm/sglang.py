"""The `sglang` provider."""

from cktune.core.params import Config, Problem
from cktune.core.server_choices import Entry
from cktune.core.target import Target
from cktune.operators.gemm.server import ServerGemm
from cktune.spec.quantization import FP8_BLOCK


class Sglang(ServerGemm):
    """On AMD, SGLang raises an entry's K step to a whole block of scales as it reads the file."""

    provider = "sglang"
    requirements = ("sglang>=1.0",)
    has_hopper_kernel = True

    def config_of(self, entry: Entry, target: Target) -> Config:
        config = super().config_of(entry, target)
        return config.replace(BLOCK_SIZE_K=FP8_BLOCK) if _is_raised(config, target) else config

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if _is_raised(config, target):
            return f"on AMD, SGLang raises a shorter K step to {FP8_BLOCK}"
        return super().invalid(problem, config, target)


def _is_raised(config: Config, target: Target) -> bool:
    return bool(target.vendor == "amd" and config.BLOCK_SIZE_K < FP8_BLOCK)


IMPLEMENTATION = Sglang()
