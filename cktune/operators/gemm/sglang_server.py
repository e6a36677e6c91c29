"""Calls the block-fp8 GEMM of the installed SGLang. Only workers import this module, as it loads slowly."""

# Triton would import this at each forked child's first kernel.
import triton.compiler.code_generator  # noqa: F401

from cktune.operators.gemm.peers.launcher import Launcher
from cktune.operators.serving.gpu_queries import answered_by_child

with answered_by_child():
    from sglang.kernels.ops.gemm import fp8_kernel

ADAPTER = Launcher(fp8_kernel, fp8_kernel.w8a8_block_fp8_matmul_triton, "_w8a8_block_fp8_matmul")
