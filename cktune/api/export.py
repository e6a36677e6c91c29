"""`cktune export`: chooses the winners from a ranking."""

from dataclasses import dataclass, replace
from functools import cache

from cktune.api.spelling import as_logged
from cktune.core.best import Best
from cktune.core.errors import InputError, unknown
from cktune.exporters import warnings
from cktune.exporters.faults import Faults
from cktune.exporters.output import Winners
from cktune.exporters.winners import exportable_rows, is_among
from cktune.reporting.filter import ResultFilter
from cktune.reporting.ranking import Ranking


@dataclass(frozen=True)
class ExportResult(Winners):
    warnings: list[str]
    notes: list[str]
    """Where another provider was faster; and under `cover`, how much slower the few configs are."""


def export_best(
    ranking: Ranking, provider: str | None = None, cover: int | None = None, only: ResultFilter | None = None
) -> ExportResult:
    """Returns the winners of the problems that `only` keeps. A fault on any other problem still counts.

    `provider` is one name, several with commas between them, or None for all.
    """
    groups = as_logged(only, ranking.studies).apply(ranking.groups) if only else ranking.groups
    providers = dict.fromkeys(study.provider for group in groups for study in group.studies)
    if provider is not None and not any(is_among(name, provider) for name in providers):
        raise unknown("or untuned provider", provider, providers)
    exportables = exportable_rows(groups, provider)
    if not exportables:
        raise InputError(
            "Nothing to export: no config passed its checks. `cktune report --all` on these results says why."
        )
    if cover is None:
        entries = [exportable.entry(exportable.winner) for exportable in exportables]
    else:
        from cktune.exporters.cover import covering_entries

        entries = covering_entries(exportables, cover)
    faults = Faults([*ranking.groups, *ranking.superseded], _switches)
    entries = [faults.with_warning(entry) for entry in entries]
    unsolved = warnings.unexported(groups, entries, provider)
    return ExportResult(
        Best(entries=tuple(entries), unsolved=tuple(unsolved), faults=faults.records(provider)),
        exportables,
        ranking,
        faults,
        [*unsolved.values(), *warnings.entry_warnings(entries)],
        [*warnings.faster_providers(exportables), *(warnings.cover_costs(entries) if cover else [])],
    )


def for_bundle(best: Best) -> Best:
    """Returns `best` without the built-in operators' entries that `call` would not use."""
    from cktune.operators.registry import LAUNCHED, is_of_built_in

    entries = tuple(e for e in best.entries if not is_of_built_in(e) or e.provider in LAUNCHED)
    if not entries:
        raise InputError(
            f"A bundle holds the {' and '.join(LAUNCHED)} providers' configs, and there are none."
        )
    return replace(best, entries=entries)


@cache
def _switches(operator: str) -> list[str]:
    """Returns an operator's switches. The logs do not say which a user's own has, apart from its dtype."""
    from cktune.dispatch.nearest import switches_of
    from cktune.operators.registry import BUILT_IN, find_operator

    return switches_of(find_operator(operator)) if operator in BUILT_IN else ["dtype"]
