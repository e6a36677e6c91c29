"""Says which columns topk chooses, and in which rows rounding could change that."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cktune.core.params import Problem
from cktune.operators.topk.arithmetic import activated, value_bounds
from cktune.spec.operator import Arrays
from cktune.spec.tensor import Array, Bounds


def is_grouped(problem: Problem) -> bool:
    """Returns whether any group is left out."""
    return bool(problem.top_groups < problem.groups)


def ranks_scores(problem: Problem) -> bool:
    """Returns whether the order is that of the activated and biased scores, rather than that of x."""
    return problem.bias or is_grouped(problem)


def reference(problem: Problem, inputs: Arrays) -> Mapping[str, Bounds]:
    x = inputs["x"].astype(np.float64)
    if ranks_scores(problem):
        indices, doubtful = choose(problem, x, inputs.get("bias"))
        either_way = np.asarray(doubtful.any(axis=1, keepdims=True))
    else:
        indices, either_way = stable_top(x, problem.k), np.zeros((len(x), 1), bool)
    return {
        "values": value_bounds(problem, x, np.take_along_axis(x, indices, 1)).ignoring(either_way),
        "indices": Bounds(np.where(either_way, 0, indices), np.where(either_way, problem.cols - 1, indices)),
    }


def stable_top(x: Array, k: int) -> Array:
    """Returns the first k columns of a stable descending sort of each row, with NaN above everything."""
    rising = -np.nan_to_num(x.astype(np.float64), nan=3e300, posinf=2e300, neginf=-2e300)
    # Give all values outside the top k the same key: the result is unchanged, and wide rows sort faster.
    rising[rising > np.partition(rising, k - 1, axis=1)[:, k - 1 : k]] = np.inf
    return np.argsort(rising, axis=1, kind="stable")[:, :k]


@dataclass(frozen=True)
class _Scores:
    """The least and greatest fp32 score of each column or group of each row."""

    low: Array
    high: Array
    operands: Array
    """What each score is computed from, along a third axis. Equal operands give equal scores."""


def choose(problem: Problem, x: Array, bias: Array | None, *, allow_ties: bool = True) -> tuple[Array, Array]:
    """Returns the k columns with the best scores, and a mask of the columns whose place is in doubt.

    A group whose place is in doubt has its best column marked. Without `allow_ties`, a tie is a doubt too.
    """
    scores = _column_scores(problem, x.astype(np.float64), np.zeros(problem.cols) if bias is None else bias)
    doubtful, rows = np.zeros(x.shape, bool), np.arange(len(x))[:, None]
    if is_grouped(problem):
        group_scores, best_columns = _group_scores(problem, scores)
        kept, unsure = _rank(group_scores, problem.top_groups, allow_ties, ordered=False)
        doubtful[rows, best_columns[rows, kept]] = unsure
        is_kept = np.zeros(best_columns.shape, bool)
        is_kept[rows, kept] = True
        is_kept = is_kept.repeat(problem.cols // problem.groups, axis=1)
        low, high = (np.where(is_kept, end, -np.inf) for end in (scores.low, scores.high))
        scores = _Scores(low, high, np.where(is_kept[..., None], scores.operands, np.nan))
    indices, unsure = _rank(scores, problem.k, allow_ties, ordered=True)
    doubtful[rows, indices] |= unsure
    return indices, doubtful


def _column_scores(problem: Problem, x: Array, bias: Array) -> _Scores:
    bounds = Bounds.around(*activated(problem, x, x))
    low, high = (_as_score(end + bias) for end in (bounds.low, bounds.high))
    return _Scores(low, high, np.stack(np.broadcast_arrays(x, bias), axis=2))


def _group_scores(problem: Problem, columns: _Scores) -> tuple[_Scores, Array]:
    """Returns the score of each group, and its best column."""
    count, width = 2 if problem.group_score == "top2" else 1, problem.cols // problem.groups
    low, high = columns.low.reshape(-1, width), columns.high.reshape(-1, width)
    members = _Scores(low, high, columns.operands.reshape(len(low), width, -1))
    best, unsure = _rank(members, count, allow_ties=True, ordered=True)
    operands = np.take_along_axis(members.operands, best[..., None], 1)
    operands[unsure] = np.nan
    shape = len(columns.low), problem.groups
    low, high = (_as_score(np.sort(end)[:, -count:].sum(axis=1)).reshape(shape) for end in (low, high))
    first_columns = np.arange(problem.groups) * width
    return _Scores(low, high, operands.reshape(*shape, -1)), best[:, 0].reshape(shape) + first_columns


def _as_score(exact: Array) -> Array:
    """Rounds to fp32, which keeps a bound a bound, and counts NaN as +inf."""
    return np.asarray(np.fmin(exact.astype(np.float32), np.inf))


def _rank(scores: _Scores, count: int, allow_ties: bool, *, ordered: bool) -> tuple[Array, Array]:
    """Returns the `count` best of each row, and for each whether one that it beat might beat it instead.

    Unless `ordered`, their order among themselves does not matter.
    """
    best, rows = stable_top(scores.low, count), np.arange(len(scores.low))[:, None]
    places, unsure = np.arange(scores.low.shape[1]), np.zeros(best.shape, bool)
    behind = np.ones(scores.low.shape, bool)
    for slot in range(count):
        own = best[:, slot, None]
        behind[rows, own if ordered else best] = False
        beaten = scores.low[rows, own] > scores.high
        if allow_ties:
            tied = (scores.operands[rows, own] == scores.operands).all(axis=2)
            beaten |= (tied | (scores.low[rows, own] == scores.high)) & (own < places)
        unsure[:, slot] = (behind & ~beaten).any(axis=1)
    return best, unsure
