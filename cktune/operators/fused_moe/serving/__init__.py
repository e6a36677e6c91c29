"""What the two servers' providers share for the quantised formats: names, held weights and roundings."""
