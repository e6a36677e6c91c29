"""Defines smoothquant: its tensors, test inputs and reference."""

from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.target import Target
from cktune.operators.smoothquant.formats import greatest, out_dtype, out_max
from cktune.operators.smoothquant.native import Native
from cktune.spec.check_inputs import as_cases, at_least_rows, spread_columns
from cktune.spec.operator import Arrays, Operator, Work
from cktune.spec.setting import Setting
from cktune.spec.tensor import Array, Bounds, Tensor, distinct_rows


class Smoothquant(Operator):
    """Scale each column of x, then quantise each row or group to int8 or fp8 by its largest magnitude."""

    name = "smoothquant"
    revision = 2
    dimensions = ("m", "n")
    options = (
        Setting(
            "out",
            "int8",
            "the type of qy; fp8 is FNUZ or OCP, as the target has it",
            ("int8", "fp8", "fp8_ocp"),
        ),
        Setting("rounding", "truncate", "to int8; fp8 always rounds to nearest", ("truncate", "nearest")),
        Setting("x_stride", lambda size: size.n, "elements between rows of x (default n)"),
        Setting("y_stride", lambda size: size.n, "elements between rows of qy (default n)"),
        Setting("group", 0, "columns that share a scale; 0 for the whole row", (0, 32, 64, 128)),
        Setting("smooth", True, "whether there is an smscale"),
        Setting("out_max", 0.0, "what the greatest magnitude becomes; 0 for the type's greatest"),
    )
    implementations = (Native(),)
    check_sizes = (
        "19x13",
        "29x56",
        "37x208",
        "21x510",
        "23x1008",
        # Whole groups of any size.
        "13x1152",
        "11x2032",
        "9x4080",
        "7x8176",
        # One column more than a whole number of tiles.
        "5x8193",
        "5x14320",
        "5x28656",
    )

    def unsupported(self, problem: Problem) -> str | None:
        if min(problem.x_stride, problem.y_stride) < problem.n:
            return "x_stride and y_stride must be at least n"
        if problem.n > 1 << 30:
            return "n must be at most 2^30"
        if problem.group and problem.n % problem.group:
            return f"n must be a multiple of the group, {problem.group}"
        if problem.group and problem.n > 1 << 22:
            return "with groups, n must be at most 2^22"
        if problem.out_max and problem.out_max < 1:
            return "out_max must be at least 1, or 0 for the type's greatest"
        return None

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        scales = (problem.m, problem.n // problem.group) if problem.group else (problem.m,)
        return {
            "x": Tensor((problem.m, problem.n), problem.dtype, stride=problem.x_stride),
            **({"smscale": Tensor((problem.n,), "fp32")} if problem.smooth else {}),
            "qy": Tensor((problem.m, problem.n), out_dtype(problem, target), "out", stride=problem.y_stride),
            "yscale": Tensor(scales, "fp32", "out", any_alignment=True),
        }

    def work(self, problem: Problem) -> Work:
        scales = problem.m * problem.n // _scaled_together(problem)
        return Work(bytes=3 * problem.m * problem.n + 4 * problem.n * problem.smooth + 4 * scales)

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        x, smscale = _draw(problem, rng)
        # Outliers at both ends, as real activations have, expose a maximum that misses one.
        smscale[[0, -1]] = 0.4
        x[0::5, -1] = x[1::5, 0] = 6
        return _inputs(problem, x, smscale)

    def more_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Arrays]:
        """Returns cases that between them have a row's greatest magnitude in every part of the row."""
        cases = []
        for columns in spread_columns(problem.n, len(inputs["x"]), rng):
            x, smscale = _draw(problem, rng)
            peaks = np.abs(x * smscale).max(axis=1) * rng.uniform(1.25, 2, len(x))
            x[np.arange(len(x)), columns] = rng.choice([-1, 1], len(x)) * peaks / smscale[columns]
            cases.append(_inputs(problem, x, smscale))
        return cases

    def edge_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Mapping[str, Sequence[Arrays]]:
        x = inputs["x"]
        tiny_rows, broken = at_least_rows(x, 3).astype(np.float32), at_least_rows(x, 5)
        # With groups, each counts as a row here, so that neighbours within a row differ too.
        parts = tiny_rows.reshape(-1, _scaled_together(problem))
        parts[0::4] = 0
        # A huge row between them overflows if it is given the treatment of either neighbour.
        parts[1::4] *= ml_dtypes.finfo(x.dtype).max.astype(np.float32) / 64
        parts[2::4] *= ml_dtypes.finfo(x.dtype).smallest_normal.astype(np.float32) * 8
        for first_row, value in enumerate((np.nan, np.inf, -np.inf)):
            broken[2 * first_row :: 7, rng.integers(problem.n)] = value
        return {
            "zero and tiny rows": as_cases("x", tiny_rows, x),
            "NaN and infinities": as_cases("x", broken, x),
        }

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        largest = np.float32(greatest(out_dtype(problem, target)))
        y = inputs["x"].astype(np.float32) * inputs.get("smscale", np.float32(1))
        y = y.reshape(len(y), -1, _scaled_together(problem))
        scale = np.abs(y).max(axis=2, keepdims=True) / np.float32(out_max(problem, target))
        # A kernel may divide by way of a reciprocal: two roundings in the scale, two more in the quotient.
        scale_error = np.where(scale > 0, 2 * np.spacing(scale), 0)
        quotient = y / scale
        error = np.abs(quotient) * (scale_error / scale + np.float32(2**-22))
        convert = (
            np.positive if problem.out != "int8" else np.trunc if problem.rounding == "truncate" else np.rint
        )
        least = -128 if problem.out == "int8" else -largest
        low, high = (
            convert(np.clip(bound, least, largest)) for bound in (quotient - error, quotient + error)
        )
        # Any number dequantises to 0 under a scale of 0, but fp8's NaN does not.
        low, high = np.where(scale == 0, least, low), np.where(scale == 0, largest, high)
        broken = ~np.isfinite(scale)
        qy, yscale = Bounds(low, high).ignoring(broken), Bounds.around(scale, scale_error).ignoring(broken)
        return {
            name: Bounds(bounds.low.reshape(len(y), -1), bounds.high.reshape(len(y), -1))
            for name, bounds in (("qy", qy), ("yscale", yscale))
        }


def _scaled_together(problem: Problem) -> int:
    return int(problem.group or problem.n)


def _inputs(problem: Problem, x: Array, smscale: Array) -> Arrays:
    return {"x": x, "smscale": smscale} if problem.smooth else {"x": x}


def _draw(problem: Problem, rng: Generator) -> tuple[Array, Array]:
    """Draws x and smscale. Rows of varied magnitude expose a scale taken from the wrong row."""
    rows = distinct_rows(problem.m, problem.n)
    x = rng.random((rows, problem.n), np.float32) - np.float32(0.5)
    x *= np.exp2(rng.uniform(-3, 3, (rows, 1))).astype(np.float32)
    smscale = rng.uniform(0.001, 0.5, problem.n) if problem.smooth else np.ones(problem.n)
    return x, smscale.astype(np.float32)


OPERATOR = Smoothquant()
