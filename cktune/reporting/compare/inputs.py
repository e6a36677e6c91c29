"""Converts a results folder or an export to one form, so that either can be compared with either."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from cktune.core.best import Entry, Unsolved
from cktune.core.params import Config, Params, Problem
from cktune.core.records import Build, DeviceId, Measurement, Resources, Study, Timing
from cktune.reporting.group import RankingGroup


@dataclass(frozen=True, slots=True)
class ConfigResult:
    """One config's status, time and resources on one side of a comparison."""

    config: Config
    status: str
    reason: str
    measurement: Measurement | None
    resources: Resources | None
    disturbed: bool


@dataclass(frozen=True)
class SizeResult:
    """One provider's results for one problem."""

    operator: str
    provider: str
    device: DeviceId
    problem: Problem
    dimensions: tuple[str, ...]
    defaults: Params
    """The defaults of the problem's options, where they are known."""
    timing: Timing
    build: Build
    winner: ConfigResult | None
    outcomes: dict[Config, ConfigResult]


def side_of_groups(groups: Iterable[RankingGroup]) -> list[SizeResult]:
    """Converts the ranked groups of a results folder to one side of a comparison."""
    side = []
    for group in groups:
        for study in group.studies:
            rows = [row for row in group.rows if row.study is study]
            configs = {
                t.config: ConfigResult(
                    t.config, t.status, t.reason, row.measurement, t.resources, row.disturbed
                )
                for row in rows
                for t in [row.trial]
            }
            # The winner is the config that an export would hold.
            fit = (row for row in rows if row.rank or (row.measurement and row.trial.known_fault))
            winner = next((configs[row.trial.config] for row in fit), None)
            side.append(_size_result(study, group.device, study.defaults, winner, configs))
    return side


def side_of_entries(entries: Iterable[Entry], defaults_of: Callable[[Entry], Params]) -> list[SizeResult]:
    """Converts an export's entries to one side of a comparison. The best weight layout is the winner."""
    layouts: dict[tuple[object, ...], list[Entry]] = defaultdict(list)
    for entry in entries:
        layouts[entry.operator, entry.provider, entry.device, entry.problem, entry.timing].append(entry)
    side = []
    for alike in layouts.values():
        best = min(alike, key=lambda entry: (entry.status != "ok", entry.time_us))
        configs = {
            e.config: ConfigResult(
                e.config, e.status, "", Measurement(e.time_us, e.ci_us, ()), e.resources, e.disturbed
            )
            for e in alike
        }
        side.append(_size_result(best, best.device, defaults_of(best), configs[best.config], configs))
    return side


def side_of_unsolved(unsolved: Iterable[Unsolved], other_side: Iterable[SizeResult]) -> list[SizeResult]:
    """Converts an export's unsolved problems to results with no winner, where `other_side` has the problem.

    An export does not say how they were built or timed, so that is taken from the other side.
    """
    others: dict[tuple[object, ...], dict[DeviceId, SizeResult]] = defaultdict(dict)
    for other in other_side:
        others[other.operator, other.provider, other.problem][other.device] = other
    side = []
    for each in unsolved:
        if by_device := others.get((each.operator, each.provider, each.problem)):
            like = by_device.get(each.device) or next(iter(by_device.values()))
            side.append(replace(like, device=each.device, winner=None, outcomes={}))
    return side


def _size_result(
    of: Study | Entry,
    device: DeviceId,
    defaults: Params,
    winner: ConfigResult | None,
    configs: dict[Config, ConfigResult],
) -> SizeResult:
    return SizeResult(
        of.operator,
        of.provider,
        device,
        of.problem,
        of.dimensions,
        defaults,
        of.timing,
        of.build,
        winner,
        configs,
    )
