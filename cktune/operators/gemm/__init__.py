"""The dense GEMM: its definition, our kernels, and the other providers."""
