"""What the two servers' MoE providers share for the quantised formats: names and roundings."""
