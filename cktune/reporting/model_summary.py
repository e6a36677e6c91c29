"""Summarises what tuning gained in one layer of a model, from the logs alone. It prints nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.core.model_layers import ModelCall, ModelLayers
from cktune.core.params import Problem
from cktune.core.records import DeviceId, Study, Timing
from cktune.reporting.group import RankingGroup
from cktune.reporting.layer_time import GroupsBySize, LayerTime, operator_time
from cktune.reporting.next_steps import NextStep, next_steps
from cktune.store.history import History
from cktune.store.reader import ModelRun

_TOKEN_COUNTS_SHOWN = 3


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
    """How many of the sizes that the runs were to tune have no result, as after an interrupted run."""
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
    runs: Iterable[ModelRun], groups: Sequence[RankingGroup], folder: Path, logged: Sequence[History] = ()
) -> list[ModelSummary]:
    """Returns a summary for each model, device and timing that `groups` have results of.

    `folder` holds the logs, and the next commands name it. `logged` is all that they hold, which shows
    the sizes that a run did not reach.
    """
    alike: dict[tuple[object, ...], list[ModelRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.at):
        alike[run.model.id, run.device, run.timing].append(run)
    summaries = []
    for *older, newest in alike.values():
        own = (g for g in groups if (g.device, g.study.timing) == (newest.device, newest.timing))
        model = _merged(newest.model, [run.model for run in reversed(older)])
        by_size = {(g.study.operator, g.study.problem): g for g in own}
        summaries.append(_summary(model, newest, by_size, _unreached(model, newest, logged), folder))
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


def _unreached(model: ModelLayers, run: ModelRun, logged: Sequence[History]) -> list[Study]:
    """Returns each provider's study of the sizes with no trial. One that the device cannot run has none."""
    own = [h for h in logged if (h.device, h.study.timing) == (run.device, run.timing)]
    sizes = {(call.operator, problem) for call in model.calls for problem in call.problems.values()}
    sizes -= {(h.study.operator, h.study.problem) for h in own if h.trials}
    studies = {(h.study.operator, h.study.problem, h.study.provider): h.study for h in own}
    return [study for key, study in studies.items() if key[:2] in sizes]


def _summary(
    model: ModelLayers, run: ModelRun, groups: GroupsBySize, unreached: Sequence[Study], folder: Path
) -> ModelSummary:
    by_operator: dict[str, list[ModelCall]] = defaultdict(list)
    found: dict[tuple[str, Problem], RankingGroup] = {}
    counts: set[int] = set()
    for call in model.calls:
        if tuned := {n: (call.operator, p) for n, p in call.problems.items() if (call.operator, p) in groups}:
            by_operator[call.operator].append(call)
            found |= {key: groups[key] for key in tuned.values()}
            counts |= tuned.keys()
    times = [
        LayerTime(n, [operator_time(calls, n, model.layers, groups) for calls in by_operator.values()])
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
        sum(total for _, total in searched) + sum(study.total for study in unreached),
        len({(study.operator, study.problem) for study in unreached}),
        next_steps(list(found.values()), folder),
    )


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
