"""Tunes a Triton kernel as it is: cktune run examples/triton_rmsnorm.py --sizes 1..4096x8192"""

import torch
import triton
import triton.language as tl

from cktune.custom import function


@triton.jit
def rmsnorm(x, weight, y, N: tl.constexpr, BLOCK: tl.constexpr):
    row, squares = tl.program_id(0).to(tl.int64) * N, tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + at, at < N, other=0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / N + 1e-6)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(y + row + at, tl.load(x + row + at, at < N) * scale * tl.load(weight + at, at < N), at < N)


def inputs(rng, m, n):
    return {"x": torch.randn(m, n).half(), "weight": torch.rand(n).half()}


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def run(x, weight, *, BLOCK, num_warps):
    y = torch.empty_like(x)
    rmsnorm[(len(x),)](x, weight, y, x.shape[1], BLOCK, num_warps=num_warps)
    return y


space = {"BLOCK": [1024, 2048, 4096, 8192], "num_warps": [4, 8, 16]}
OPERATOR = function("triton_rmsnorm", run, inputs=inputs, reference=reference, space=space)
