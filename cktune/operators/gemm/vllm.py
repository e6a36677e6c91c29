"""The `vllm` provider."""

from cktune.operators.gemm.server import ServerGemm


class Vllm(ServerGemm):
    provider = "vllm"
    requirements = ("vllm>=0.22",)


IMPLEMENTATION = Vllm()
