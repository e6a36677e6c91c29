"""Tunes a HIP kernel as it is: cktune run examples/hip_rmsnorm/rmsnorm.py --sizes 1..4096x8192"""

import numpy as np

from cktune.custom import kernel


def inputs(rng, m, n):
    x, weight = rng.standard_normal((m, n), np.float32), rng.random(n)
    return {"x": x.astype(np.float16), "weight": weight.astype(np.float16), "eps": 1e-6}


def reference(x, weight, eps):
    wide = x.astype(np.float64)
    return (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + eps) * weight).astype(x.dtype)


OPERATOR = kernel(
    "hip_rmsnorm",
    "rmsnorm.hip",
    "rmsnorm",
    inputs=inputs,
    reference=reference,
    space={"BLOCK_SIZE": [256, 64, 128, 512, 1024], "VEC": [1, 2, 4, 8]},
    valid=lambda n, VEC: n % VEC == 0,
    threads="BLOCK_SIZE",
    grid="m",
    arguments=["y", "x", "weight", "n", "eps"],
)
