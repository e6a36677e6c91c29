"""The keywords of `kernel` for each kernel of features.hip."""

import ml_dtypes
import numpy as np
from scipy.special import erf


def math(x):
    wide = x.astype(np.float64)
    size, index = np.abs(wide), np.arange(len(x))
    rows = [
        np.exp(wide),
        np.log(size),
        np.log1p(size),
        np.expm1(wide),
        np.sin(512 * wide),
        np.cos(512 * wide),
    ]
    rows += [np.tanh(wide), erf(wide), 10000**wide, wide ** (len(x) % 2 + 4), size**-0.5, np.exp(wide)]
    rows += [
        wide / 3,
        np.maximum(wide, 0.5) + np.minimum(3, index),
        wide,
        np.rint(wide),
        2 * wide * (6 + wide),
    ]
    return np.array(rows, x.dtype)


def halves(x):
    x = x.astype(np.float16)
    b = x.astype(np.float32).astype(ml_dtypes.bfloat16)
    rows = [x * x, x + 1, b, b * b, b + b, -abs(x), 3 * x, np.full(len(x), 6), x[np.arange(len(x)) ^ 1]]
    return np.array([row.astype(np.float32) for row in rows])


def lanes(x):
    i = np.arange(len(x))
    rows = [
        x[i // 8 * 8 + 3],
        x[np.where(i % 16 >= 2, i - 2, i)],
        x[np.where(i % 16 < 14, i + 2, i)],
        x[i ^ 5],
    ]
    rows += [
        np.repeat((x > 0).reshape(-1, 32).sum(1), 32),
        np.full(len(x), 5),
        x[np.where(i & 32, i ^ 2, i ^ 3)],
    ]
    return np.array(rows, np.int32)


def atomics(x, totals, total, counts):
    totals[:] = len(x), x.max(), x.min(), np.bitwise_or.reduce(x & 0xFF)
    total += x.sum()
    counts += len(x) // 2


def whole_numbers(rng, n):
    return {"x": rng.integers(-999, 999, n, np.int32)}


def with_zeros(rng, n=200):
    zeros = {
        "totals": np.zeros(4, np.int32),
        "total": np.zeros(1, np.float32),
        "counts": np.zeros(2, np.float16),
    }
    return whole_numbers(rng, n) | zeros


def matrices(rng, batch=2, rows=9, cols=21, scale=0.5):
    return {"x": rng.standard_normal((batch, rows, cols)).astype(ml_dtypes.bfloat16)}


ONE_BLOCK = {"space": {}, "threads": "n", "grid": 1, "tolerance": 0}
CASES = {
    "math": {
        "function": "math",
        "inputs": lambda rng, n=1001: {
            "x": (rng.uniform(-4, 4, n) * 0.1 ** rng.integers(0, 4, n)).astype("f")
        },
        "reference": math,
        "tolerance": {"rtol": 1e-6},
        "space": {},
        "threads": 100,
        "grid": lambda n: -(-n // 100),
    },
    "halves": {
        "function": "halves",
        "inputs": lambda rng, n=64: {"x": rng.standard_normal(n).astype(np.float16)},
        "reference": halves,
        **ONE_BLOCK,
    },
    "lanes": {
        "function": "lanes",
        "inputs": lambda rng, n=96: whole_numbers(rng, n),
        "reference": lanes,
        **ONE_BLOCK,
    },
    "atomics": {
        "function": "atomics",
        "inputs": with_zeros,
        "reference": atomics,
        "in_place": ("totals", "total", "counts"),
        **ONE_BLOCK,
        "threads": 128,
        "grid": 2,
    },
    "transpose": {
        "function": "layout::transpose<TYPE, SIDE>",
        "inputs": matrices,
        "reference": lambda x, scale: (x.transpose(0, 2, 1) * -scale).astype(x.dtype, order="C"),
        "tolerance": 0,
        "space": {"TYPE": ["__hip_bfloat16"], "SIDE": [16]},
        "threads": lambda SIDE: (SIDE, SIDE // 2, 2),
        "grid": lambda batch, rows, cols, SIDE: (-(-cols // SIDE), -(-rows // SIDE), batch),
        "shared_bytes": lambda SIDE: 2 * SIDE * SIDE,
        "arguments": ["x", "out", None, "rows", lambda cols: np.int64(cols), "scale", True],
    },
}
