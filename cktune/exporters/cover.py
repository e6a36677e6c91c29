"""The few configs that serve all sizes best, for those who must ship few kernels."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp

from cktune.core.best import Entry
from cktune.core.errors import InputError
from cktune.exporters.winners import ExportableRows
from cktune.reporting.labels import count

# Set cover is NP-hard, so beyond this it is greedy. A time limit would make an export depend on the load.
_MOST_SIZES_SOLVED = 24


def covering_entries(choices: Sequence[ExportableRows], limit: int) -> list[Entry]:
    """An entry for each choice, using at most `limit` configs in each family."""
    families: dict[tuple[object, ...], list[ExportableRows]] = defaultdict(list)
    for choice in choices:
        families[choice.family].append(choice)
    return [entry for family in families.values() for entry in _cover_family(family, limit)]


def _cover_family(choices: Sequence[ExportableRows], limit: int) -> list[Entry]:
    configs = dict.fromkeys(row.trial.config for choice in choices for row in choice.rows)
    column_of = {config: column for column, config in enumerate(configs)}
    # A config serves only the sizes at which it was checked and timed.
    slowdowns = np.full((len(choices), len(configs)), np.inf)
    for size, choice in enumerate(choices):
        for row in choice.rows:
            slowdowns[size, column_of[row.trial.config]] = choice.slowdown(row)
    needed = len(_fewest(np.isfinite(slowdowns)))
    if needed > limit:
        raise InputError(
            f"{count(limit, 'config')} cannot cover every size of {choices[0].winner.study.operator} on "
            f"{choices[0].group.device.label}: too few were valid and tried at all of them. "
            f"Use --cover {needed} or more, or try more configs."
        )
    if len({choice.winner.trial.config for choice in choices}) <= limit:
        return [choice.entry(choice.winner) for choice in choices]
    chosen = set(best_cover(slowdowns, limit))
    return [
        choice.entry(
            min((row for row in choice.rows if column_of[row.trial.config] in chosen), key=choice.slowdown)
        )
        for choice in choices
    ]


def best_cover(slowdowns: NDArray[np.float64], limit: int) -> list[int]:
    """At most `limit` columns for which the greatest of the rows' least values is least."""
    bounds = np.unique(slowdowns[np.isfinite(slowdowns)])
    bounds = bounds[bounds >= slowdowns.min(axis=1).max()]
    least = bisect_left(bounds[:-1], True, key=lambda bound: len(_fewest(slowdowns <= bound)) <= limit)
    chosen = _fewest(slowdowns <= bounds[least])
    # That settles the worst size. Spare configs and exchanges then serve the other sizes.
    for _ in range(min(limit, slowdowns.shape[1]) - len(chosen)):
        chosen.append(_best_beside(slowdowns, chosen))
    for _ in range(len(chosen)):
        chosen = [*chosen[1:], _best_beside(slowdowns, chosen[1:])]
    return chosen


def _best_beside(slowdowns: NDArray[np.float64], others: list[int]) -> int:
    """The column that leaves the least worst slowdown, and then the least on average."""
    served = np.minimum(slowdowns[:, others].min(axis=1, keepdims=True, initial=np.inf), slowdowns)
    return int(np.lexsort((np.log(served).sum(axis=0), served.max(axis=0)))[0])


def _fewest(serves: NDArray[np.bool_]) -> list[int]:
    """The fewest columns that between them serve every row."""
    if len(serves) <= _MOST_SIZES_SOLVED:
        solution = milp(
            np.ones(serves.shape[1]),
            constraints=LinearConstraint(serves, lb=1),
            integrality=1,
            bounds=Bounds(0, 1),
        )
        return [int(column) for column in np.flatnonzero(solution.x > 0.5)]
    chosen: list[int] = []
    while len(serves):
        chosen.append(int(serves.sum(axis=0).argmax()))
        serves = serves[~serves[:, chosen[-1]]]
    return chosen
