"""`cktune compare`: reads two sets of results, and compares them."""

from pathlib import Path

from cktune.api.report import read_ranking
from cktune.core.errors import InputError
from cktune.reporting.compare.changes import Comparison, compare
from cktune.reporting.compare.inputs import SizeResult, side_of_entries, side_of_groups
from cktune.store.files import expand_user


def compare_results(old: Path, new: Path, threshold: float, per_config: bool) -> tuple[Comparison, list[str]]:
    """Compares two results folders or exports. It also returns notes on what was left out of either."""
    (before, old_notes), (after, new_notes) = _read_side(expand_user(old)), _read_side(expand_user(new))
    notes = [*(f"OLD: {note}" for note in old_notes), *(f"NEW: {note}" for note in new_notes)]
    return compare(before, after, threshold, per_config), notes


def _read_side(path: Path) -> tuple[list[SizeResult], list[str]]:
    from cktune.store.best import read_best

    if not path.exists():
        raise InputError(f"{path} does not exist. Name a results folder or an export.")
    if path.is_dir():
        ranking = read_ranking(path)
        return side_of_groups(ranking.groups), ranking.notes
    if not (entries := read_best(path).entries):
        raise InputError(f"{path} has no entries. Export again from a folder that holds results.")
    return side_of_entries(entries), []
