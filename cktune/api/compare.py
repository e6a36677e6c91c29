"""`cktune compare`: reads two sets of results, and compares them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cktune.api.report import read_ranking
from cktune.core.best import Entry, Unsolved
from cktune.core.errors import InputError
from cktune.core.params import Params
from cktune.reporting.compare.changes import Comparison, compare
from cktune.reporting.compare.inputs import SizeResult, side_of_entries, side_of_groups, side_of_unsolved
from cktune.store.files import expand_user
from cktune.store.reader import find_logs


class _Side(NamedTuple):
    results: list[SizeResult]
    unsolved: Sequence[Unsolved] = ()
    notes: Sequence[str] = ()


def compare_results(old: Path, new: Path, threshold: float, per_config: bool) -> tuple[Comparison, list[str]]:
    """Compares two results folders, exports or bundles. It also returns notes on what was left out."""
    before, after = _read_side(expand_user(old)), _read_side(expand_user(new))
    notes = [*(f"OLD: {note}" for note in before.notes), *(f"NEW: {note}" for note in after.notes)]
    olds = before.results + side_of_unsolved(before.unsolved, after.results)
    news = after.results + side_of_unsolved(after.unsolved, before.results)
    return compare(olds, news, threshold, per_config), notes


def _read_side(path: Path) -> _Side:
    from cktune.build.bundle import export_file
    from cktune.store.best import read_best

    if not path.exists():
        raise InputError(f"{path} does not exist. Name a results folder, an export or a bundle.")
    # A results folder may hold an export too. Its logs say more, so they come first.
    if path.is_dir() and (find_logs(path) or not export_file(path).exists()):
        ranking = read_ranking(path)
        return _Side(side_of_groups(ranking.groups), notes=ranking.notes)
    best = read_best(export_file(path))
    if not best.entries:
        raise InputError(f"{path} has no entries. Export again from a folder that holds results.")
    return _Side(side_of_entries(best.entries, _defaults_of), best.unsolved)


def _defaults_of(entry: Entry) -> Params:
    """Returns the defaults of a built-in operator's options. An export does not hold them."""
    from cktune.operators.from_entry import problem_of
    from cktune.operators.registry import find_operator, is_of_built_in
    from cktune.spec.problem import option_defaults

    if is_of_built_in(entry):
        operator = find_operator(entry.operator)
        # An entry that today's operator refuses can still be compared.
        with suppress(InputError):
            return option_defaults(operator, problem_of(operator, entry))
    return Params()
