"""Finds the configs that won at the sizes nearest to a problem, to start its search from."""

import heapq
import math
from collections.abc import Container, Iterable

from cktune.core.params import Config, Problem
from cktune.store.history import History

_NEIGHBOURS = 3
# A winner is often invalid at another size. The fastest valid runner-up is then used.
_RUNNERS_UP = 20
# A different dtype or option counts as much as a dimension that is four times as large.
_MISMATCH_DISTANCE = 2.0


def neighbouring_winners(own: History, others: Iterable[History], valid: Container[Config]) -> list[Config]:
    """Returns the fastest `valid` config of each of the problems nearest to that of `own`."""

    def kind(history: History) -> tuple[object, ...]:
        return history.study.operator, history.study.provider, history.device

    related = [other for other in others if other is not own and other.trials and kind(other) == kind(own)]
    nearest = heapq.nsmallest(_NEIGHBOURS, related, lambda h: _distance(h.study.problem, own.study.problem))
    winners = (next((config for config in _fastest_configs(h) if config in valid), None) for h in nearest)
    return [winner for winner in winners if winner is not None]


def _fastest_configs(history: History) -> list[Config]:
    """Returns the winner of the latest race, if any, then the fastest trials in order."""
    trials = history.trials
    screened = {c: t.measurement.time_us for c, t in trials.items() if t.measurement and t.status == "ok"}
    raced = {e.config: e.measurement.time_us for race in history.current_races()[-1:] for e in race.entrants}
    winner = [min(raced, key=raced.__getitem__)] if raced else []
    return winner + heapq.nsmallest(_RUNNERS_UP, screened, screened.__getitem__)


def _distance(first: Problem, second: Problem) -> float:
    def term(a: object, b: object) -> float:
        if type(a) is int and type(b) is int and min(a, b) > 0:
            return abs(math.log2(a / b))
        return _MISMATCH_DISTANCE * (a != b)

    return sum(term(value, second.get(name)) for name, value in first.items())
