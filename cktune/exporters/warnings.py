"""Builds the warnings and notes that accompany an export."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf

from cktune.core.best import Entry, Unsolved
from cktune.core.params import Problem
from cktune.exporters.winners import ExportableRows, is_among
from cktune.reporting.group import RankingGroup
from cktune.reporting.labels import count, problem_label
from cktune.reporting.providers import wins


def entry_warnings(entries: Iterable[Entry]) -> list[str]:
    """Returns a line for each operator and distinct warning, with the number of sizes that it affects."""
    seen: dict[tuple[str, str], set[Problem]] = defaultdict(set)
    for entry in entries:
        for warning in entry.warnings:
            seen[entry.operator, warning].add(entry.problem)
    return [f"{name}, {count(len(sizes), 'size')}: {warning}" for (name, warning), sizes in seen.items()]


def unexported(
    groups: Iterable[RankingGroup], entries: Iterable[Entry], provider: str | None
) -> dict[Unsolved, str]:
    """Returns the tuned problems that have no entry, each with a message for the user."""
    exported = {Unsolved(entry.operator, entry.provider, entry.device, entry.problem) for entry in entries}
    lines = {
        Unsolved(study.operator, study.provider, group.device, study.problem): (
            f"Left out {study.operator} {problem_label(study)} ({study.provider}) on {group.device.label}: "
            "no config passed its checks. See `cktune report --all`."
        )
        for group in groups
        for study in group.studies
        if is_among(study.provider, provider)
    }
    return {problem: line for problem, line in lines.items() if problem not in exported}


def faster_providers(exportables: Iterable[ExportableRows]) -> list[str]:
    """Returns a line for each operator and provider that another provider beat at some sizes."""
    best: dict[tuple[object, ...], ExportableRows] = {}
    # A provider has an entry for each weight layout, and only its fastest counts.
    for each in sorted(exportables, key=lambda each: (each.winner.rank or inf, each.winner.time_us)):
        study = each.winner.study
        best.setdefault((study.operator, study.provider, each.group.device, study.problem), each)
    return wins((each.group, each.winner) for each in best.values())


def cover_costs(entries: Sequence[Entry]) -> list[str]:
    """Returns a line for each family of a `--cover` export, with its number of configs and worst slowdown."""
    families: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        kind = f"{entry.provider}, {entry.layout}" if entry.layout else entry.provider
        families[f"{entry.operator} ({kind}) on {entry.device.label}"].append(entry)
    costs = []
    for name, family in families.items():
        worst = max(family, key=lambda entry: entry.slowdown)
        size = " ".join(f"{dimension}={worst.problem[dimension]}" for dimension in worst.dimensions)
        costs.append(
            f"{name}: {count(len({entry.config for entry in family}), 'config')} for "
            f"{count(len(family), 'size')}; the worst slowdown is {worst.slowdown - 1:.1%}"
            + (f", at {size}." if worst.slowdown > 1 else ".")
        )
    return costs
