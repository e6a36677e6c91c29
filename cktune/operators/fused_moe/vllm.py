"""The `vllm` provider."""

from cktune.operators.fused_moe.server import ServerMoe

IMPLEMENTATION = ServerMoe("vllm", "vllm>=0.36")
