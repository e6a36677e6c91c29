"""Makes topk's inputs: ordinary ones, whose winners rounding cannot change, and edge cases."""

import itertools
from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np
from numpy.random import Generator

from cktune.core.params import Problem
from cktune.operators.topk.arithmetic import activated
from cktune.operators.topk.reference import choose, ranks_scores, stable_top
from cktune.operators.topk.tiling import widest_issue
from cktune.spec.check_inputs import as_cases, at_least_rows, spread_columns
from cktune.spec.operator import Arrays
from cktune.spec.tensor import DTYPES, Array, distinct_rows

_Edges = dict[str, list[dict[str, Array]]]

# Far enough apart that fp32 keeps two logits distinct through softmax or sigmoid.
_MIN_GAP = 2.0**-10
_PLANTED_WINNERS = 4
_MAX_NUDGES = 256
# A fault in choosing groups changes only some rows, so even a problem of one row is checked on this many.
_FEWEST_ROUTED_ROWS = 16


def first_inputs(problem: Problem, rng: Generator) -> Arrays:
    """Returns normally distributed logits, with no ties among the greatest."""
    x = _draw(problem, rng)
    # A maximum in the first or last column exposes a kernel that skips that column.
    x[0::3, -1] = x[0::3].max(axis=1)
    x[1::3, 0] = x[1::3].max(axis=1)
    return _case(problem, x, _draw_bias(problem, x, rng))


def more_inputs(problem: Problem, inputs: Arrays, rng: Generator) -> Sequence[Arrays]:
    """Returns cases that between them have a winner in every part of the row."""
    rows = len(inputs["x"])
    cases: list[Arrays] = []
    for columns in spread_columns(problem.cols, rows * min(problem.k, _PLANTED_WINNERS), rng):
        x, columns = _draw(problem, rng), columns.reshape(rows, -1)
        np.put_along_axis(x, columns, x.max(axis=1, keepdims=True) + rng.uniform(0.1, 1, columns.shape), 1)
        if (bias := _draw_bias(problem, x, rng)) is not None:
            # A low bias would undo the planting.
            bias[columns] = np.abs(bias[columns])
        cases.append(_case(problem, x, bias))
    if ranks_scores(problem):
        cases += [_negative_scores(problem, rng) for _ in range(0, _FEWEST_ROUTED_ROWS, rows)]
    return cases


def edge_inputs(problem: Problem, inputs: Arrays, rng: Generator) -> Mapping[str, Sequence[Arrays]]:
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
    edges: _Edges = {name: as_cases("x", array, inputs["x"]) for name, array in cases.items()}
    edges["huge and tiny values"].append({"x": _lone_winners(problem, inputs["x"])})
    if ranks_scores(problem):
        _add_router_edges(problem, edges, inputs, rng)
    return edges


def _add_router_edges(problem: Problem, edges: _Edges, inputs: Arrays, rng: Generator) -> None:
    """Adds groups that tie, and biases that keep ties or rule columns out."""
    # Sorting brings other columns to the top, and this case is not about their ties.
    edges["sorted rows"] = [_case(problem, case["x"], inputs.get("bias")) for case in edges["sorted rows"]]
    width = problem.cols // problem.groups
    edges["ties"].append({"x": np.tile(inputs["x"][:, :width], problem.groups)})
    if problem.bias:
        bias = inputs["bias"]
        for case in edges["ties"]:
            case["bias"] = np.tile(rng.choice(bias[:2], width), problem.groups)
        edges["-inf"].append({"bias": np.where(rng.random(problem.cols) < 0.5, -np.inf, bias)})


def _draw(problem: Problem, rng: Generator) -> Array:
    rows = distinct_rows(problem.rows, problem.cols)
    # Rows as wide as a vocabulary repeat after a smaller prime.
    return rng.standard_normal((min(rows, 13) if problem.cols > 16384 else rows, problem.cols), np.float32)


def _scores(problem: Problem, x: Array) -> Array:
    return activated(problem, x, x)[0]


def _draw_bias(problem: Problem, x: Array, rng: Generator) -> Array | None:
    """Returns a bias that changes the winners but does not decide them alone, if the problem has one."""
    if not problem.bias:
        return None
    return np.asarray(rng.normal(0, _scores(problem, x).std() / 2, problem.cols), np.float32)


def _negative_scores(problem: Problem, rng: Generator) -> Arrays:
    """Returns a case whose scores are all below 0, if any can be. It exposes a mask or a padding of 0."""
    x = _draw(problem, rng)
    if (bias := _draw_bias(problem, x, rng)) is not None:
        bias -= bias.max() + _scores(problem, x).max()
    elif problem.activation == "none":
        x -= x.max()
    return _case(problem, x, bias)


def _case(problem: Problem, logits: Array, bias: Array | None) -> dict[str, Array]:
    x = _beyond_doubt(problem, logits, bias) if ranks_scores(problem) else _without_ties(problem, logits)
    return {"x": x} if bias is None else {"x": x, "bias": bias}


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
        x[every_row, higher] = np.maximum(x[every_row, higher], _just_above(x[every_row, lower]))
    return x


def _beyond_doubt(problem: Problem, logits: Array, bias: Array | None) -> Array:
    """Returns the logits in the problem's dtype, with winners raised until rounding cannot reorder them."""
    x, rows = logits.astype(DTYPES[problem.dtype]), np.arange(len(logits))
    for _ in range(_MAX_NUDGES):
        doubtful = choose(problem, x[rows], bias, allow_ties=False)[1]
        x[rows] = np.where(doubtful, _just_above(x[rows]), x[rows])
        rows = rows[doubtful.any(axis=1)]
        if not len(rows):
            break
    return x


def _just_above(x: Array) -> Array:
    wide = x.astype(np.float32)
    step = np.maximum(np.abs(wide) * float(ml_dtypes.finfo(x.dtype).eps), _MIN_GAP)
    return np.asarray((wide + step).astype(x.dtype))
