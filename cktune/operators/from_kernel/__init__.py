"""Makes an operator from an ordinary `__global__` HIP function, for `cktune.custom`."""
