"""The few configs that serve all sizes best, for those who must ship few kernels."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp

from cktune.model.best import Entry
from cktune.model.errors import InputError
from cktune.reporting.exporting.choices import Choice
from cktune.reporting.labels import count

# Set cover is NP-hard. Nodes bound it where seconds would make an export depend on the machine's load.
_MOST_NODES = 200


def covering_entries(choices: Sequence[Choice], limit: int) -> list[Entry]:
    """An entry for each choice, using at most `limit` configs in each family."""
    families: dict[tuple[object, ...], list[Choice]] = defaultdict(list)
    for choice in choices:
        families[choice.family].append(choice)
    return [entry for family in families.values() for entry in _cover_family(family, limit)]


def _cover_family(choices: Sequence[Choice], limit: int) -> list[Entry]:
    configs = dict.fromkeys(row.trial.config for choice in choices for row in choice.rows)
    column_of = {config: column for column, config in enumerate(configs)}
    # A config serves only the sizes at which it was checked and timed.
    slowdowns = np.full((len(choices), len(configs)), np.inf)
    for size, choice in enumerate(choices):
        for row in choice.rows:
            slowdowns[size, column_of[row.trial.config]] = choice.slowdown(row)
    needed = len(_fewest_within(slowdowns, slowdowns[np.isfinite(slowdowns)].max()))
    if needed > limit:
        raise InputError(
            f"{count(limit, 'config')} cannot cover every size of {choices[0].winner.study.operator} on "
            f"{choices[0].contest.device.label}: too few were valid and tried at all of them. "
            f"Use --cover {needed} or more, or try more configs."
        )
    if len({choice.winner.trial.config for choice in choices}) <= limit:
        return [choice.entry(choice.winner) for choice in choices]
    chosen = set(best_cover(slowdowns, limit))
    return [c.entry(next(row for row in c.rows if column_of[row.trial.config] in chosen)) for c in choices]


def best_cover(slowdowns: NDArray[np.float64], limit: int) -> list[int]:
    """At most `limit` columns for which the greatest of the rows' least values is least."""
    bounds = np.unique(slowdowns[np.isfinite(slowdowns)])
    least = bisect_left(bounds, True, key=lambda bound: _can_cover(slowdowns, bound, limit))
    chosen = _fewest_within(slowdowns, bounds[least])
    # Configs to spare cannot help the worst size, so they go where they help the others most.
    while len(chosen) < limit:
        served = slowdowns[:, chosen].min(axis=1, keepdims=True)
        gains = np.log(served / np.minimum(served, slowdowns)).sum(axis=0)
        if gains.max() <= 0:
            break
        chosen.append(int(gains.argmax()))
    return chosen


def _can_cover(slowdowns: NDArray[np.float64], bound: float, limit: int) -> bool:
    return bool((slowdowns.min(axis=1) <= bound).all()) and len(_fewest_within(slowdowns, bound)) <= limit


def _fewest_within(slowdowns: NDArray[np.float64], bound: float) -> list[int]:
    """The fewest columns that give every row a value within `bound`."""
    serves = slowdowns <= bound
    # Among equally few, the faster on average; too small a weight to pay for one more config.
    tie_break = (np.minimum(slowdowns, bound) / bound).mean(axis=0) / (len(slowdowns) + 1)
    solution = milp(
        1 + tie_break,
        constraints=LinearConstraint(serves, lb=1),
        integrality=1,
        bounds=Bounds(0, 1),
        options={"node_limit": _MOST_NODES},
    )
    picked = slowdowns.argmin(axis=1) if solution.x is None else np.flatnonzero(solution.x > 0.5)
    return sorted(set(map(int, picked)))
