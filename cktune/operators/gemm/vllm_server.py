"""Calls the block-fp8 GEMM of the installed vLLM. Only workers import this module, since it loads slowly."""

from functools import lru_cache

import torch
from vllm.model_executor.layers.quantization.utils import fp8_utils

from cktune.core.params import Problem
from cktune.operators.gemm.peers.launcher import Launcher


class _Vllm(Launcher):
    def row_padding(self, problem: Problem, row_bytes: int) -> int:
        return _row_padding(row_bytes)


@lru_cache
def _row_padding(row_bytes: int) -> int:
    weight = torch.empty(2, row_bytes, dtype=torch.uint8, device="cpu")
    return int(fp8_utils._maybe_pad_fp8_weight(weight).stride(0)) - row_bytes


ADAPTER = _Vllm(fp8_utils, fp8_utils.w8a8_triton_block_scaled_mm, "_w8a8_triton_block_scaled_mm")
