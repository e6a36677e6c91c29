"""Compiles ordinary `__global__` HIP kernels for every device."""
