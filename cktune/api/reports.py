"""Reports, exports and comparisons. They read the logs alone, so they need no device, kernel or compiler."""

from dataclasses import dataclass
from pathlib import Path

from cktune.model.best import Best
from cktune.model.errors import InputError, unknown
from cktune.reporting.comparing.comparison import Comparison, compare
from cktune.reporting.comparing.sides import Tuned, side_of_contests, side_of_entries
from cktune.reporting.exporting import remarks
from cktune.reporting.exporting.choices import choices_in
from cktune.reporting.ranking import Ranking, rank
from cktune.reporting.selection import Selection
from cktune.store.files import REFERENCE, at_home
from cktune.store.reader import collector_paused, read_results


@dataclass(frozen=True)
class Export:
    best: Best
    warnings: list[str]
    costs: list[str]
    """Under `cover`, what using few configs costs."""


def results_folder(results: Path | None, reference: bool) -> Path:
    if reference and results:
        raise InputError("--results and --reference each name the results to read. Give one of them.")
    return REFERENCE if reference else at_home(results or "results")


@collector_paused()
def read_ranking(folder: Path, selection: Selection | None = None) -> Ranking:
    """Ranks the logs under `folder`. It is an error if there are none, or none that `selection` keeps."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name the results folder that holds the logs.")
    results = read_results(folder)
    histories = [history for history in results.histories.values() if history.trials]
    if not histories:
        raise InputError(" ".join([*results.notes[:1], _nothing_in(folder)]))
    ranking = rank((selection or Selection()).apply(histories))
    return Ranking(ranking.contests, results.notes + ranking.notes)


def export_best(ranking: Ranking, provider: str | None = None, cover: int | None = None) -> Export:
    providers = dict.fromkeys(study.provider for contest in ranking.contests for study in contest.studies)
    if provider is not None and provider not in providers:
        raise unknown("or untuned provider", provider, providers)
    choices = choices_in(ranking.contests, provider)
    if not choices:
        raise InputError(
            "Nothing to export: no config passed its checks. `cktune report --all` gives the reasons."
        )
    if cover is None:
        entries = [choice.entry(choice.winner) for choice in choices]
    else:
        from cktune.reporting.exporting.cover import covering_entries

        entries = covering_entries(choices, cover)
    unsolved = remarks.unexported(ranking.contests, entries, provider)
    return Export(
        Best(entries=tuple(entries), unsolved=tuple(unsolved)),
        [*unsolved.values(), *remarks.entry_warnings(entries)],
        remarks.cover_costs(entries) if cover else [],
    )


def compare_results(old: Path, new: Path, threshold: float, per_config: bool) -> tuple[Comparison, list[str]]:
    """Each side is a results folder or an export. Also returns what was left out of either."""
    (before, old_notes), (after, new_notes) = _read_side(at_home(old)), _read_side(at_home(new))
    notes = [*(f"OLD: {note}" for note in old_notes), *(f"NEW: {note}" for note in new_notes)]
    return compare(before, after, threshold, per_config), notes


def _read_side(path: Path) -> tuple[list[Tuned], list[str]]:
    from cktune.store.best import read_best

    if not path.exists():
        raise InputError(f"{path} does not exist. Name a results folder or an export.")
    if path.is_dir():
        ranking = read_ranking(path)
        return side_of_contests(ranking.contests), ranking.notes
    if not (entries := read_best(path).entries):
        raise InputError(f"{path} has no entries. Export again from a folder that holds results.")
    return side_of_entries(entries), []


def _nothing_in(folder: Path) -> str:
    if folder == REFERENCE:
        return "This installation holds no reference results. Reinstall cktune, or tune with `cktune run`."
    cause = f"The folder {folder} holds no results" if folder.exists() else f"There is no folder {folder}"
    return f"{cause}. Tune with `cktune run`, name another folder, or see `cktune report --reference`."
