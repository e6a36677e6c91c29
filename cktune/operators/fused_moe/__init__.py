"""fused_moe: a mixture-of-experts layer, from the router's choices to the summed output."""
