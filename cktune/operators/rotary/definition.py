"""Defines rotary: its tensors, test inputs and reference."""

from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.rotary.layout import angle_bytes, angle_dtype, head_counts, head_stride, position_bytes
from cktune.operators.rotary.native import Native
from cktune.spec.check_inputs import TableRows, as_cases
from cktune.spec.operator import Arrays, Changes, Operator, Work
from cktune.spec.setting import Setting
from cktune.spec.tensor import Array, Bounds, Tensor

# q, k and the tables all repeat after this many rows: a prime, for the reason in `distinct_rows`.
_PERIOD = 61
_FAR_POSITION = 1 << 20
# The rows before that position take memory, so a table with a huge stride gets a nearer one.
_MOST_TABLE_BYTES = 1 << 29
# Half a unit in fp32's last place, and what the addition's rounding then adds to that.
_PRODUCT_ERROR = 2.0**-24 * (1 + 2.0**-24)


class Rotary(Operator):
    """Rotary position embedding, in place on q and k."""

    name = "rotary"
    revision = 3
    dimensions = ("tokens", "heads", "head_dim")
    options = (
        Setting(
            "style", "half", "pair column i with i + rotary_dim/2, or 2i with 2i + 1", ("half", "interleaved")
        ),
        Setting("rotary_dim", lambda size: size.head_dim, "leading columns that turn (default head_dim)"),
        Setting("kv_heads", 0, "heads of k; 0 for no k", minimum=0),
        Setting("q_head_stride", 0, "elements between heads of q; 0 for dense", minimum=0),
        Setting("k_head_stride", 0, "elements between heads of k; 0 for dense", minimum=0),
        Setting(
            "q_stride",
            lambda size: size.heads * head_stride(size, "q"),
            "elements between tokens of q (default heads times their stride)",
        ),
        Setting(
            "k_stride",
            lambda size: size.kv_heads * head_stride(size, "k"),
            "elements between tokens of k (default kv_heads times their stride)",
            minimum=0,
        ),
        Setting(
            "table_stride",
            lambda size: size.rotary_dim // 2,
            "elements between rows of cos, and of sin (default rotary_dim/2)",
        ),
        Setting("table_dtype", "same", "the type of cos and sin: that of q, or fp32", ("same", "fp32")),
        Setting("position_dtype", "int64", "the type of positions", ("int64", "int32"), hint=True),
    )
    implementations = (Native(),)
    # A config that is wasteful at every size is checked at the last, so that has tokens for several blocks.
    check_sizes = ("5x3x6", "13x7x36", "9x29x128", "3x13x256", "67x7x80")

    def unsupported(self, problem: Problem) -> str | None:
        if problem.rotary_dim % 2 or problem.rotary_dim > problem.head_dim:
            return f"rotary_dim must be even and at most head_dim, not {problem.rotary_dim}"
        for name, heads in head_counts(problem).items():
            if head_stride(problem, name) < problem.head_dim:
                return f"{name}_head_stride must be at least head_dim, or 0 for dense heads"
            span = (heads - 1) * head_stride(problem, name) + problem.head_dim
            if problem[f"{name}_stride"] < span:
                return f"{name}_stride must be at least {span}, so that a token's heads end before the next's"
            if problem[f"{name}_head_stride"] and span > 1 << 32:
                return f"a token's heads of {name} must lie within 2^32 elements"
        for option in ("k_head_stride", "k_stride"):
            if problem[option] and not problem.kv_heads:
                return f"{option} needs kv_heads"
        if problem.table_stride < problem.rotary_dim // 2:
            return "table_stride must be at least rotary_dim/2"
        if max(problem.heads + problem.kv_heads, problem.head_dim) > 1 << 15:
            return "head_dim, and heads plus kv_heads, must be at most 32768"
        return None

    def normalized(self, problem: Problem) -> Problem:
        """Returns the problem with a head stride of 0 wherever no gap lies between heads."""
        for name, heads in head_counts(problem).items():
            gap = head_stride(problem, name) - problem.head_dim
            if gap == 0 or (gap > 0 and heads == 1):
                problem = problem.replace(**{f"{name}_head_stride": 0})
        return problem

    def tensors(self, problem: Problem, target: Target) -> Mapping[str, Tensor]:
        table = Tensor(
            (_table_rows(problem), problem.rotary_dim // 2),
            angle_dtype(problem),
            stride=problem.table_stride,
            any_length=True,
        )
        rotated = {
            name: Tensor(
                (problem.tokens, heads, problem.head_dim),
                problem.dtype,
                "inout",
                problem[f"{name}_stride"],
                inner_stride=problem[f"{name}_head_stride"] or None,
            )
            for name, heads in head_counts(problem).items()
        }
        return {
            **rotated,
            "cos": table,
            "sin": table,
            "positions": Tensor((problem.tokens,), problem.position_dtype, any_alignment=True),
        }

    def work(self, problem: Problem) -> Work:
        rotated = (problem.heads + problem.kv_heads) * problem.rotary_dim
        looked_up = problem.rotary_dim * angle_bytes(problem) + position_bytes(problem)
        return Work(bytes=problem.tokens * (4 * rotated + looked_up))

    def inputs(self, problem: Problem, rng: Generator) -> Arrays:
        """Returns inputs in which each token reads its own table row, as in a prefill.

        The positions are chosen so that the output still repeats with the same period as q.
        """
        angles = rng.uniform(0, 2 * np.pi, (_PERIOD, problem.rotary_dim // 2))
        repeat, phase = np.divmod(np.arange(problem.tokens), _PERIOD)
        positions = rng.permutation(_PERIOD)[phase] + _PERIOD * (repeat + phase % 2)
        rotated = {
            name: rng.standard_normal((min(problem.tokens, _PERIOD), heads, problem.head_dim), np.float32)
            for name, heads in head_counts(problem).items()
        }
        return {**rotated, "cos": np.cos(angles), "sin": np.sin(angles), "positions": positions}

    def more_inputs(self, problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Changes]:
        """Returns a second draw, whose positions are those of a long context."""
        drawn = self.inputs(problem, rng)
        first = min(_FAR_POSITION, _MOST_TABLE_BYTES // (angle_bytes(problem) * problem.table_stride))
        # Whole periods, so that the reference finds the same rows of the pattern.
        first = ceil_div(first, _PERIOD) * _PERIOD if first >= _PERIOD else 0
        tables = {name: TableRows(first, drawn[name]) for name in ("cos", "sin")}
        return [{**drawn, **tables, "positions": drawn["positions"] + first}]

    def edge_inputs(
        self, problem: Problem, inputs: Arrays, rng: Generator
    ) -> Mapping[str, Arrays | Sequence[Arrays]]:
        limits = ml_dtypes.finfo(inputs["q"].dtype)

        def with_values(*values: float) -> Arrays:
            arrays = {name: inputs[name].copy() for name in head_counts(problem)}
            for flat in (array.reshape(-1) for array in arrays.values()):
                places = rng.integers(flat.size, size=flat.size // 8 + 1)
                flat[places] = np.resize(np.array(values, flat.dtype), places.size)
            return arrays

        phases = np.arange(problem.tokens) % _PERIOD if problem.tokens > 1 else np.arange(2)
        first_and_last = np.where(phases % 3, 0, _table_rows(problem) - 1)
        return {
            "NaN and infinities": with_values(np.nan, np.inf, -np.inf),
            "huge and tiny values": with_values(limits.max, limits.min, limits.smallest_subnormal, 0),
            "shared positions": as_cases("positions", first_and_last, inputs["positions"]),
        }

    def reference(self, problem: Problem, inputs: Arrays, target: Target) -> Mapping[str, Bounds]:
        rows = inputs["positions"][: len(inputs["q"])] % len(inputs["cos"])
        cos, sin = (inputs[name][rows, None].astype(np.float64) for name in ("cos", "sin"))
        return {
            name: _rotate(problem, inputs[name].astype(np.float64), cos, sin) for name in head_counts(problem)
        }


def _table_rows(problem: Problem) -> int:
    """Returns the rows of cos and sin for checking and timing. The kernel accepts any number."""
    return _PERIOD * (ceil_div(problem.tokens, _PERIOD) + 1)


def _rotate(problem: Problem, x: Array, cos: Array, sin: Array) -> Bounds:
    end = problem.rotary_dim
    interleaved = problem.style == "interleaved"
    a, b = (slice(0, end, 2), slice(1, end, 2)) if interleaved else (slice(end // 2), slice(end // 2, end))
    rotated = x.copy()
    rotated[..., a] = x[..., a] * cos - x[..., b] * sin
    rotated[..., b] = x[..., b] * cos + x[..., a] * sin
    # Products of 16-bit values are exact in fp32 unless they underflow, which leaves one rounded addition.
    tolerance = np.abs(rotated) * 2.0**-23 + 2.0**-148
    if problem.table_dtype == "fp32":
        # Each product may be rounded too, by an amount that stays when the two cancel.
        tolerance[..., a] += (np.abs(x[..., a] * cos) + np.abs(x[..., b] * sin)) * _PRODUCT_ERROR
        tolerance[..., b] += (np.abs(x[..., b] * cos) + np.abs(x[..., a] * sin)) * _PRODUCT_ERROR
    return Bounds.around(rotated, tolerance)


OPERATOR = Rotary()
