"""A user's Triton kernel with the faults that only a GPU has."""

import torch
import triton
import triton.language as tl

from cktune.custom import function


@triton.jit
def double(x, y, n, FAULT: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    if FAULT == "far write":
        tl.store(y + (at.to(tl.int64) << 36), 1.0)
    if FAULT == "spins":
        while tl.load(x, volatile=True) < 2:
            pass
    if FAULT == "too much LDS":
        square = tl.arange(0, 128)[:, None] + tl.arange(0, 128)[None, :]
        total = tl.zeros([128, 128], tl.float32)
        for step in tl.range(0, n, num_stages=8):
            total += tl.dot(tl.load(x + square + step), tl.load(x + square + 2 * step))
        tl.store(y + square, total)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n - (FAULT == "unwritten"))


def run(x, *, fault):
    y = torch.empty_like(x)
    double[(triton.cdiv(len(x), 256),)](x, y, len(x), fault)
    if fault == "waits":
        y[0].item()
    for _ in range(60 if fault == "many launches" else 0):
        y += 0
    return y


FAULTS = ["none", "unwritten", "far write", "spins", "too much LDS", "waits", "many launches", "also none"]
OPERATOR = function(
    "double",
    run,
    inputs=lambda rng, n: {"x": torch.rand(n)},
    reference=lambda x: 2 * x,
    space={"fault": FAULTS},
)
