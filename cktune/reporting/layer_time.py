"""Adds up the times of a layer's calls, before and after tuning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cktune.core.model_layers import ModelCall
from cktune.core.params import Problem
from cktune.reporting.group import RankingGroup
from cktune.reporting.labels import short_size
from cktune.reporting.rows import Row

GroupsBySize = Mapping[tuple[str, Problem], RankingGroup]


@dataclass(frozen=True)
class OperatorTime:
    """All of one operator's calls in a layer, at one number of tokens."""

    operator: str
    calls: float
    """The calls in a layer, as a mean over the layers. If it is 0, the times are of one call at each size."""
    baseline_us: float | None
    """None unless every call's baseline has a time; and the same for `best_us`."""
    best_us: float | None
    baselines: Sequence[Row]
    winners: Sequence[Row]
    """The best config of each call that has one."""
    fault: str
    """Why a time is missing, if one is."""

    @property
    def in_sum(self) -> bool:
        return bool(self.calls and self.baseline_us and self.best_us)


@dataclass(frozen=True)
class LayerTime:
    """A layer at one number of tokens. Both of its sums are over the same operators."""

    tokens: int
    operators: Sequence[OperatorTime]

    @property
    def baseline_us(self) -> float | None:
        return sum(each.baseline_us or 0 for each in self.operators if each.in_sum) or None

    @property
    def best_us(self) -> float | None:
        return sum(each.best_us or 0 for each in self.operators if each.in_sum) or None

    @property
    def complete(self) -> bool:
        return all(each.in_sum for each in self.operators if each.calls)


def operator_time(calls: Sequence[ModelCall], tokens: int, layers: int, groups: GroupsBySize) -> OperatorTime:
    shares = [call.count / max(layers, 1) for call in calls]
    weights = shares if any(shares) else [1.0] * len(calls)
    baselines: list[tuple[float, Row]] = []
    winners: list[tuple[float, Row]] = []
    faults = []
    for call, weight in zip(calls, weights, strict=True):
        if not weight:
            continue
        group = groups.get((call.operator, call.problems[tokens])) if tokens in call.problems else None
        if group is None:
            faults.append("not tuned")
        elif (winner := group.usable) is None:
            faults.append(f"no config passed at {short_size(group.study)}")
        else:
            winners.append((weight, winner))
            if baseline := _baseline(group):
                baselines.append((weight, baseline))
            else:
                faults.append(f"the baseline has no valid time at {short_size(group.study)}")

    def total(rows: Sequence[tuple[float, Row]]) -> float | None:
        whole = len(rows) == sum(map(bool, weights))
        return sum(weight * (row.time_us or 0) for weight, row in rows) if whole else None

    return OperatorTime(
        calls[0].operator,
        sum(shares),
        total(baselines),
        total(winners),
        [row for _, row in baselines],
        [row for _, row in winners],
        next(iter(faults), ""),
    )


def _baseline(group: RankingGroup) -> Row | None:
    """Returns the fastest of the providers' baselines, so that a poor default inflates no gain.

    One that is wrong on edge inputs counts only where no other passed.
    """
    timed = (row for row in group.rows if row.trial.config == row.study.baseline and row.time_us)
    return min(timed, key=lambda row: (row.rank is None, row.time_us), default=None)
