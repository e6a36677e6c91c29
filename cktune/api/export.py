"""`cktune export`: chooses the winners from a ranking."""

from dataclasses import dataclass
from functools import cache

from cktune.core.best import Best
from cktune.core.errors import InputError, unknown
from cktune.exporters import warnings
from cktune.exporters.faults import Faults
from cktune.exporters.winners import exportable_rows
from cktune.reporting.ranking import Ranking


@dataclass(frozen=True)
class ExportResult:
    best: Best
    warnings: list[str]
    costs: list[str]
    """Under `cover`, a line for each operator on how much slower its few configs are."""
    faults: Faults


def export_best(ranking: Ranking, provider: str | None = None, cover: int | None = None) -> ExportResult:
    providers = dict.fromkeys(study.provider for group in ranking.groups for study in group.studies)
    if provider is not None and provider not in providers:
        raise unknown("or untuned provider", provider, providers)
    exportables = exportable_rows(ranking.groups, provider)
    if not exportables:
        raise InputError(
            "Nothing to export: no config passed its checks. `cktune report --all` gives the reasons."
        )
    if cover is None:
        entries = [exportable.entry(exportable.winner) for exportable in exportables]
    else:
        from cktune.exporters.cover import covering_entries

        entries = covering_entries(exportables, cover)
    faults = Faults(ranking.groups, _switches)
    entries = [faults.with_warning(entry) for entry in entries]
    unsolved = warnings.unexported(ranking.groups, entries, provider)
    return ExportResult(
        Best(entries=tuple(entries), unsolved=tuple(unsolved), faults=faults.records(provider)),
        [*unsolved.values(), *warnings.entry_warnings(entries)],
        warnings.cover_costs(entries) if cover else [],
        faults,
    )


@cache
def _switches(operator: str) -> list[str]:
    """Returns an operator's switches. The logs do not say which a user's own has, apart from its dtype."""
    from cktune.dispatch.nearest import switches_of
    from cktune.operators.registry import BUILT_IN, find_operator

    return switches_of(find_operator(operator)) if operator in BUILT_IN else ["dtype"]
