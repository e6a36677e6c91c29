"""Defines topk: the k greatest of each row and their columns, with an optional softmax or sigmoid."""

import itertools
import math
from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.topk.native import Native, widest_issue
from cktune.spec.check_inputs import as_cases, at_least_rows, spread_columns
from cktune.spec.operator import Arrays, Operator, Work
from cktune.spec.setting import Setting
from cktune.spec.tensor import DTYPES, Array, Bounds, Tensor, distinct_rows

MAX_K = 64
MAX_COLS = 1 << 24

_ROUNDOFF = 2.0**-24
_FP32 = np.finfo(np.float32)
# Far enough apart that fp32 keeps two logits distinct through softmax or sigmoid.
_MIN_GAP = 2.0**-10
_PLANTED_WINNERS = 4


class Topk(Operator):
    """The k greatest of each row and their columns, in stable order, with softmax or sigmoid fused in."""

    name = "topk"
    revision = 2
    dimensions = ("rows", "cols", "k")
    dtypes = ("bf16", "fp16", "fp32")
    options = (
        Setting(
            "activation",
            "none",
            "applied to the row; the order stays that of x",
            ("none", "softmax", "sigmoid", "sqrt_softplus"),
        ),
        Setting("renormalize", False, "divide the k values by their sum"),
        Setting("x_stride", lambda size: size.cols, "elements between rows of x (default cols)"),
        Setting(
            "out_stride", lambda size: size.k, "elements between rows of values and of indices (default k)"
        ),
        Setting("bias", False, "whether a tensor `bias` is added to the scores, for choosing only"),
        Setting("groups", 1, "equal runs of columns, of which only the best may be chosen from"),
        Setting("top_groups", 1, "how many of the groups are kept"),
        Setting("group_score", "top2", "the sum of a group's two best scores, or its best", ("top2", "max")),
        Setting("scale", 1.0, "multiplies the k values, after any renormalising"),
        Setting("index_dtype", "int32", "the type of indices", ("int32", "int64")),
    )
    implementations = (Native(),)
    # At one width k is both a multiple of the lanes that share a row, and not.
    check_sizes = (
        "37x8x2",
        "19x13x13",
        "21x120x8",
        "9x120x9",
        "11x250x33",
        "7x1000x5",
        "3x4088x16",
        "2x20008x64",
    )

    def unsupported(self, problem: Problem) -> str | None:
        if problem.k > min(problem.cols, MAX_K):
            return "k must be at most cols" if problem.k > problem.cols else f"k must be at most {MAX_K}"
        if problem.cols > MAX_COLS:
            return "cols must be at most 2^24"
        if problem.x_stride < problem.cols:
            return "x_stride must be at least cols"
        if problem.out_stride < problem.k:
            return "out_stride must be at least k"
        return None

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        return {
            "x": Tensor((problem.rows, problem.cols), problem.dtype, stride=problem.x_stride),
            "values": Tensor((problem.rows, problem.k), "fp32", "out", stride=problem.out_stride),
            "indices": Tensor((problem.rows, problem.k), "int32", "out", stride=problem.out_stride),
        }

    def work(self, problem: Problem) -> Work:
        return Work(bytes=problem.rows * (problem.cols * DTYPES[problem.dtype].itemsize + 8 * problem.k))

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        """Returns normally distributed logits, with no ties among the greatest."""
        x = _draw(problem, rng)
        # A maximum in the first or last column exposes a kernel that skips that column.
        x[0::3, -1] = x[0::3].max(axis=1)
        x[1::3, 0] = x[1::3].max(axis=1)
        return {"x": _without_ties(problem, x)}

    def more_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Arrays]:
        """Returns cases that between them have a winner in every part of the row."""
        rows, cases = len(inputs["x"]), []
        for columns in spread_columns(problem.cols, rows * min(problem.k, _PLANTED_WINNERS), rng):
            x, columns = _draw(problem, rng), columns.reshape(rows, -1)
            np.put_along_axis(
                x, columns, x.max(axis=1, keepdims=True) + rng.uniform(0.1, 1, columns.shape), 1
            )
            cases.append({"x": _without_ties(problem, x)})
        return cases

    def edge_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Mapping[str, Sequence[Arrays]]:
        x = at_least_rows(inputs["x"], 4)
        limits = ml_dtypes.finfo(x.dtype)

        def random_choice(*values: float) -> Array:
            return np.array(values, x.dtype)[rng.integers(len(values), size=x.shape)]

        # About k columns of a row, so that some rows have fewer and some more.
        few = rng.random(x.shape, np.float32) < min(problem.k / problem.cols, 0.5)
        ties = np.where(few, random_choice(0.0, -0.0, 0.0, -0.0, 1, 2), random_choice(-0.0, 0.0, -1))
        ties[1::3] = -1.5
        masked = np.where(few, x, random_choice(-np.inf))
        masked[1::3] = -np.inf
        broken = np.where(few, random_choice(np.nan, -np.nan, np.inf), x)
        broken[2::3] = np.where(few, random_choice(np.inf), x)[2::3]
        ordered = np.sort(x.astype(np.float32), axis=1)
        ordered[1::2] = ordered[1::2, ::-1]
        tiny = float(limits.smallest_subnormal)
        extreme = np.where(few, random_choice(limits.max, tiny, 2 * tiny, -tiny), -np.abs(x))
        extreme[1::4] = np.where(few, random_choice(limits.min), extreme - random_choice(100))[1::4]
        # Sigmoid leaves the range of fp32 near -88, and that of fp64 near -745.
        extreme[2::4] = (x - random_choice(90))[2::4]
        extreme[3::4] = (x * random_choice(4) - random_choice(1000))[3::4]
        cases = {
            "ties": ties,
            "-inf": masked,
            "NaN and +inf": broken,
            "sorted rows": ordered,
            "huge and tiny values": extreme,
        }
        edges = {name: as_cases("x", array, inputs["x"]) for name, array in cases.items()}
        edges["huge and tiny values"].append({"x": _lone_winners(problem, inputs["x"])})
        return edges

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        x = inputs["x"].astype(np.float64)
        indices = stable_top(x, problem.k)
        return {
            "values": _value_bounds(problem, x, np.take_along_axis(x, indices, 1)),
            "indices": Bounds.exact(indices),
        }


def _draw(problem: Problem, rng: Generator) -> Array:
    rows = distinct_rows(problem.rows, problem.cols)
    # Rows as wide as a vocabulary repeat after a smaller prime.
    return rng.standard_normal((min(rows, 13) if problem.cols > 16384 else rows, problem.cols), np.float32)


def _lone_winners(problem: Problem, x: Array) -> Array:
    """Returns rows with each winner in a vector of its own, and the first far above the others.

    Random winners share vectors, which lets a threshold that is too high find enough of them.
    """
    apart = min(widest_issue(problem) // x.itemsize, problem.cols // problem.k)
    rows = x.astype(np.float32) - 300
    rows[:, : problem.k * apart : apart] += 100
    rows[:, 0] = 0
    return rows


def _without_ties(problem: Problem, logits: Array) -> Array:
    """Returns the logits in the problem's dtype, with the top k + 1 of each row moved apart."""
    x = logits.astype(DTYPES[problem.dtype])
    every_row, upwards = np.arange(len(x)), stable_top(x, min(problem.k + 2, problem.cols)).T[::-1]
    for lower, higher in itertools.pairwise(upwards):
        floor = x[every_row, lower].astype(np.float32)
        floor += np.maximum(np.abs(floor) * float(ml_dtypes.finfo(x.dtype).eps), _MIN_GAP)
        x[every_row, higher] = np.maximum(x[every_row, higher], floor.astype(x.dtype))
    return x


def stable_top(x: Array, k: int) -> Array:
    """Returns the first k columns of a stable descending sort of each row, with NaN above everything."""
    rising = -np.nan_to_num(x.astype(np.float64), nan=3e300, posinf=2e300, neginf=-2e300)
    # Give all values outside the top k the same key: the result is unchanged, and wide rows sort faster.
    rising[rising > np.partition(rising, k - 1, axis=1)[:, k - 1 : k]] = np.inf
    return np.argsort(rising, axis=1, kind="stable")[:, :k]


def _value_bounds(problem: Problem, x: Array, top: Array) -> Bounds:
    """Returns the bounds on `values`: the activated, and perhaps renormalised, `top` of each row of x."""
    if problem.activation == "none":
        values, error = top, np.zeros_like(top)
    else:
        # Each value is divided by exp(shift), which normalising cancels, so that the greatest is near 1.
        softmax = problem.activation == "softmax"
        shift = top[:, :1] if softmax else np.fmin(top[:, :1], 0) if problem.renormalize else 0
        exponent = top - shift
        values = np.exp(exponent) if softmax else 1 / (np.exp(shift) + np.exp(-exponent))
        # The exponent is rounded three times; exp2, reciprocal and product are good to two units each.
        roundings = 3 * np.minimum(np.abs(exponent), 128) + 12
        if softmax and not problem.renormalize:
            values = values / np.exp(x - top[:, :1]).sum(axis=1, keepdims=True)
            # The longest chain of additions in any pipeline, then the rescaling of partial sums.
            roundings += max(min(problem.cols, 128), problem.cols / 32) + 3 * math.log(problem.cols) + 48
        # The fast instructions flush subnormals to zero.
        error = values * roundings * _ROUNDOFF + float(_FP32.smallest_normal) * 2
    if not problem.renormalize:
        return Bounds.around(values, error)
    total, size = values.sum(axis=1, keepdims=True), np.abs(values).sum(axis=1, keepdims=True)
    total_error = error.sum(axis=1, keepdims=True) + size * problem.k * _ROUNDOFF
    share = values / total
    margin = (error + np.abs(share) * total_error) / (np.abs(total) - total_error) + np.abs(
        share
    ) * 2 * _ROUNDOFF
    # A sum that cancels, vanishes or overflows in fp32 has no correct quotient.
    return Bounds.around(share, margin).ignoring(
        (np.abs(total) <= 2 * total_error) | (size > float(_FP32.max))
    )


OPERATOR = Topk()
