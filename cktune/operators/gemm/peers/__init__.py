"""What the providers other than `native` need: their bounds, operands and launchers."""
