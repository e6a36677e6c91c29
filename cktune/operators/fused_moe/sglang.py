"""The `sglang` provider."""

from cktune.operators.fused_moe.server import ServerMoe

IMPLEMENTATION = ServerMoe("sglang", "sglang>=1.0")
