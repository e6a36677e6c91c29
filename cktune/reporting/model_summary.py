"""Adds up what tuning gained in one layer of a model, from the logs alone. It prints nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.core.model_layers import ModelCall, ModelLayers
from cktune.core.params import Problem
from cktune.core.records import DeviceId, Timing
from cktune.reporting.group import RankingGroup
from cktune.reporting.labels import short_size
from cktune.reporting.next_steps import NextStep, next_steps
from cktune.reporting.rows import Row
from cktune.store.reader import ModelRun

_TOKEN_COUNTS_SHOWN = 3

_Groups = Mapping[tuple[str, Problem], RankingGroup]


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


@dataclass(frozen=True)
class ModelSummary:
    """What tuning gained for one model, split, device and way of timing."""

    model: ModelLayers
    device: DeviceId
    timing: Timing
    times: Sequence[LayerTime]
    """The layer at every number of tokens that has results, in rising order."""
    not_covered: Sequence[str]
    """The parts of a layer that are in no sum."""
    tried: int
    total: int
    """How many configs there are at the model's sizes, of which `tried` have a result."""
    untuned: int
    """How many sizes of the calls in `times` have no result at all, as after an interrupted run."""
    steps: Sequence[NextStep]

    @property
    def shown(self) -> list[LayerTime]:
        """Returns the least, the middle and the greatest number of tokens, of those with the most results."""

        def results(time: LayerTime) -> int:
            return sum(len(each.winners) for each in time.operators)

        if len(self.times) <= _TOKEN_COUNTS_SHOWN:
            return list(self.times)
        least = sorted(map(results, self.times))[-_TOKEN_COUNTS_SHOWN]
        full = [time for time in self.times if results(time) >= least]
        return [full[0], full[len(full) // 2], full[-1]]


def summarise_models(
    runs: Iterable[ModelRun], groups: Sequence[RankingGroup], folder: Path
) -> list[ModelSummary]:
    """Returns a summary for each model, device and timing that `groups` have results of.

    `folder` holds the logs, and the next commands name it.
    """
    alike: dict[tuple[object, ...], list[ModelRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.at):
        alike[run.model.id, run.device, run.timing].append(run)
    summaries = []
    for *older, newest in alike.values():
        own = (g for g in groups if (g.device, g.study.timing) == (newest.device, newest.timing))
        model = _merged(newest.model, [run.model for run in reversed(older)])
        summaries.append(
            _summary(model, newest, {(g.study.operator, g.study.problem): g for g in own}, folder)
        )
    summaries.sort(key=lambda s: (s.model.path, s.model.id.tp, s.model.id.ep, s.device.label))
    return [summary for summary in summaries if summary.times]


def _merged(model: ModelLayers, older: Iterable[ModelLayers]) -> ModelLayers:
    """Adds the operators that only older runs tuned, and their token counts for the same calls."""
    calls, untunable = {_shape(call): call for call in model.calls}, list(model.untunable)
    for each in older:
        known = {call.operator for call in calls.values()}
        untunable += [part for part in each.untunable if part[0] not in known]
        for call in each.calls:
            if held := calls.get(_shape(call)):
                calls[_shape(call)] = replace(held, problems=call.problems | held.problems)
            elif call.operator not in known:
                calls[_shape(call)] = call
    order = {name: place for place, name in enumerate(model.operators)}
    ordered = sorted(calls.values(), key=lambda call: order.get(call.operator, -1))
    return replace(model, calls=tuple(ordered), untunable=tuple(untunable))


def _shape(call: ModelCall) -> tuple[object, ...]:
    """Returns what a call has at every number of tokens. A problem's first value counts its rows."""
    for tokens, problem in call.problems.items():
        rows, *rest = problem.values() or [None]
        return call.operator, call.names, isinstance(rows, int) and tokens and rows // tokens, *rest
    return (call.operator,)


def _summary(model: ModelLayers, run: ModelRun, groups: _Groups, folder: Path) -> ModelSummary:
    by_operator: dict[str, list[ModelCall]] = defaultdict(list)
    found: dict[tuple[str, Problem], RankingGroup] = {}
    wanted: set[tuple[str, Problem]] = set()
    counts: set[int] = set()
    for call in model.calls:
        if tuned := {n: (call.operator, p) for n, p in call.problems.items() if (call.operator, p) in groups}:
            by_operator[call.operator].append(call)
            found |= {key: groups[key] for key in tuned.values()}
            wanted |= {(call.operator, problem) for problem in call.problems.values()}
            counts |= tuned.keys()
    times = [
        LayerTime(n, [_operator_time(calls, n, model.layers, groups) for calls in by_operator.values()])
        for n in sorted(counts)
    ]
    searched = [group.searched(study) for group in found.values() for study in group.studies]
    return ModelSummary(
        model,
        run.device,
        run.timing,
        times,
        list(dict.fromkeys(_not_covered(model, by_operator))),
        sum(tried for tried, _ in searched),
        sum(total for _, total in searched),
        len(wanted - found.keys()),
        next_steps(list(found.values()), folder),
    )


def _operator_time(calls: Sequence[ModelCall], tokens: int, layers: int, groups: _Groups) -> OperatorTime:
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
            faults.append("it was not tuned")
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
    timed = (row for row in group.rows if row.is_baseline and row.time_us)
    return min(timed, key=lambda row: (row.rank is None, row.time_us), default=None)


def _not_covered(model: ModelLayers, tuned: Mapping[str, Sequence[ModelCall]]) -> Iterator[str]:
    yield "attention"
    yield "communication"
    yield "norms and other elementwise steps"
    yield from (operator for operator in model.operators if operator not in tuned)
    for operator, found in tuned.items():
        parts = [phrase for name, phrase in model.untunable if name == operator]
        for call in model.calls:
            if call.operator == operator and call.count and call not in found:
                parts += call.names or ["some of its sizes"]
        if parts:
            yield f"part of {operator} ({', '.join(dict.fromkeys(parts))})"
