"""What `prepare` must settle before it has seen a single call."""

import itertools
import math
from collections import defaultdict

from cktune.api.dispatch.family import Family
from cktune.model.params import Problem
from cktune.operators.from_tensors import Values


def complete_from_export(family: Family, known: Values) -> Values:
    """A dimension that the weights do not show, such as topk, if the export has one value for them."""
    widths = family.operator.dimensions[1:]
    shown = [name for name in widths if name in known]
    alike = [p.problem for p in family.picks if all(p.problem[name] == known[name] for name in shown)]
    held = {name: {problem[name] for problem in alike} for name in widths}
    return {name: values.pop() for name, values in held.items() if len(values) == 1} | known


def best_layout(family: Family, largest: Problem) -> str | None:
    """The one that was tuned at the most sizes up to `largest`, and among those the fastest."""
    rows, implementation, target = family.operator.dimensions[0], family.implementation, family.target
    picks = [
        pick
        for pick in family.alike(largest)
        if not implementation.invalid(largest.replace(**{rows: pick.problem[rows]}), pick.config, target)
    ]
    if not picks:
        layout = implementation.plan(largest, implementation.baseline(largest, target), target).layout
        return layout.name if layout else None
    nearest = picks[0].problem
    limit = max(largest[rows], nearest[rows])
    log_times: dict[str | None, list[float]] = defaultdict(list)
    for pick in picks:
        if pick.entry and pick.problem[rows] <= limit and not family.width_distance(pick.problem, nearest):
            log_times[pick.entry.layout].append(math.log(pick.entry.time_us))
    return min(log_times, key=lambda layout: (-len(log_times[layout]), sum(log_times[layout])))


def telling_rows(family: Family, largest: Problem) -> list[int]:
    """Row counts up to the largest, among them both ends of the range that each tuned config serves."""
    rows = family.operator.dimensions[0]
    tuned = sorted({pick.problem[rows] for pick in family.alike(largest)})
    middles = [
        math.isqrt(low * high) + step for low, high in itertools.pairwise(tuned) for step in (-1, 0, 1)
    ]
    # A plan can change its kernels with the size, even under one config.
    doublings = [1 << shift for shift in range(largest[rows].bit_length())]
    return sorted(
        {count for count in (*tuned, *middles, *doublings, largest[rows]) if 0 < count <= largest[rows]}
    )
