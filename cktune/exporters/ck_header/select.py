"""Selects the provider and the winners for `export --format cpp`."""

from cktune.core.best import Best
from cktune.core.errors import InputError
from cktune.exporters.ck_header.header import Winner, dump_header
from cktune.exporters.faults import Faults
from cktune.exporters.winners import exportable_rows, is_among
from cktune.reporting.ranking import Ranking


def cpp_provider(ranking: Ranking, provider: str | None) -> str:
    """Returns the provider to export: the one asked for, or else the one whose configs are C++ types."""
    able = [study.provider for study in ranking.studies if study.cpp and is_among(study.provider, provider)]
    if not able:
        raise InputError(
            "--format cpp writes CK's types, so it needs results of `cktune run --provider ck`. "
            "Tune with that, or export as JSON."
        )
    return able[0]


def cpp_header(ranking: Ranking, best: Best, faults: Faults) -> str:
    """Returns the C++ header for the entries of `best`, using the recipes in their studies."""
    studies = {
        (exportable.group.device, study.operator, study.provider, study.problem): study
        for exportable in exportable_rows(ranking.groups)
        for study in [exportable.winner.study]
    }
    winners = []
    for entry in best.entries:
        study = studies[entry.device, entry.operator, entry.provider, entry.problem]
        if not (study.cpp and entry.details):
            raise InputError(
                f"The results of {entry.operator!r} hold no C++ types. Name the operator to export."
            )
        wrong = [row.trial.details for row in faults.beside(entry) if row.trial.details]
        winners.append(Winner(entry, study, study.cpp, entry.details, wrong))
    return dump_header(winners)
