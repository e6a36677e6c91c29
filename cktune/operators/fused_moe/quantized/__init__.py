"""What the quantised formats add to the MoE: their test inputs, their reference and their launches."""
