"""`export --cover`: chooses a few configs that serve all sizes best, for users who must ship few kernels."""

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

# Set cover is NP-hard, so more sizes than this use a greedy search.
# A time limit instead would make an export depend on the load of the machine.
_MOST_SIZES_SOLVED = 24


def covering_entries(exportables: Sequence[ExportableRows], limit: int) -> list[Entry]:
    """Returns an entry for each of `exportables`, using at most `limit` configs in each family."""
    families: dict[tuple[object, ...], list[ExportableRows]] = defaultdict(list)
    for exportable in exportables:
        families[exportable.family].append(exportable)
    return [entry for family in families.values() for entry in _cover_family(family, limit)]


def _cover_family(exportables: Sequence[ExportableRows], limit: int) -> list[Entry]:
    configs = dict.fromkeys(row.trial.config for exportable in exportables for row in exportable.rows)
    column_of = {config: column for column, config in enumerate(configs)}
    # A config serves only the sizes at which it was checked and timed.
    slowdowns = np.full((len(exportables), len(configs)), np.inf)
    for size, exportable in enumerate(exportables):
        for row in exportable.rows:
            slowdowns[size, column_of[row.trial.config]] = exportable.slowdown(row)
    needed = len(_smallest_cover(np.isfinite(slowdowns)))
    if needed > limit:
        raise InputError(
            f"{count(limit, 'config')} cannot cover every size of {exportables[0].winner.study.operator} on "
            f"{exportables[0].group.device.label}: too few were valid and tried at all of them. "
            f"Use --cover {needed} or more, or try more configs."
        )
    if len({exportable.winner.trial.config for exportable in exportables}) <= limit:
        return [exportable.entry(exportable.winner) for exportable in exportables]
    chosen = set(best_cover(slowdowns, limit))
    return [
        exportable.entry(
            min(
                (row for row in exportable.rows if column_of[row.trial.config] in chosen),
                key=exportable.slowdown,
            )
        )
        for exportable in exportables
    ]


def best_cover(slowdowns: NDArray[np.float64], limit: int) -> list[int]:
    """Returns at most `limit` columns (configs) that minimise the worst slowdown over the rows (sizes).

    Each row uses its best column among those returned.
    """
    bounds = np.unique(slowdowns[np.isfinite(slowdowns)])
    bounds = bounds[bounds >= slowdowns.min(axis=1).max()]
    least = bisect_left(
        bounds[:-1], True, key=lambda bound: len(_smallest_cover(slowdowns <= bound)) <= limit
    )
    chosen = _smallest_cover(slowdowns <= bounds[least])
    # That fixes the worst slowdown. Now add any spare configs, and swap configs, to improve other sizes.
    for _ in range(min(limit, slowdowns.shape[1]) - len(chosen)):
        chosen.append(_best_addition(slowdowns, chosen))
    for _ in range(len(chosen)):
        chosen = [*chosen[1:], _best_addition(slowdowns, chosen[1:])]
    return chosen


def _best_addition(slowdowns: NDArray[np.float64], others: list[int]) -> int:
    """Returns the column to add to `others` for the least worst slowdown. Ties go to the best average."""
    served = np.minimum(slowdowns[:, others].min(axis=1, keepdims=True, initial=np.inf), slowdowns)
    return int(np.lexsort((np.log(served).sum(axis=0), served.max(axis=0)))[0])


def _smallest_cover(serves: NDArray[np.bool_]) -> list[int]:
    """Returns the fewest columns that together serve every row. With many rows it is approximate."""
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
