"""fused_moe: a mixture-of-experts layer, from the router's choices to the summed output."""

from cktune.operators.fused_moe.definition import FusedMoe

OPERATOR = FusedMoe()
