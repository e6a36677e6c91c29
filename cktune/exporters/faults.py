"""Finds the configs that gave wrong results, so that no size gets one without having checked it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from cktune.core.best import WRONG_ELSEWHERE, Entry, Fault
from cktune.core.records import DeviceId, Trial
from cktune.exporters.winners import is_among
from cktune.reporting.group import RankingGroup
from cktune.reporting.labels import problem_label, variant_of
from cktune.reporting.rows import Row


class Faults:
    """The trials of a ranking that were `wrong`, or `edge` with no known fault of their provider."""

    def __init__(self, groups: Sequence[RankingGroup], switches: Callable[[str], Sequence[str]]) -> None:
        """`switches` gives, for an operator's name, the keys of a problem that choose another kernel."""
        self._switches = switches
        self._rows: dict[tuple[str, str, DeviceId], list[Row]] = defaultdict(list)
        seen = set()
        for group in groups:
            for row in (row for row in group.rows if _is_wrong(row.trial)):
                study = row.study
                owner = study.operator, study.provider, group.device
                # One size is evidence enough, and keeps the export small.
                key = owner, study.build.source, variant_of(study), row.trial.config
                if key not in seen:
                    seen.add(key)
                    self._rows[owner].append(row)

    def records(self, provider: str | None) -> tuple[Fault, ...]:
        """Returns the export's `faults`, of the providers that are asked for."""
        configs = defaultdict(list)
        for owner, rows in self._rows.items():
            for row in rows:
                if is_among(row.study.provider, provider):
                    configs[(*owner, row.study.problem, row.study.build.source)].append(row.trial.config)
        return tuple(Fault(*key, tuple(wrong)) for key, wrong in configs.items())

    def beside(self, entry: Entry) -> list[Row]:
        """Returns the wrong rows with the operator, provider, device, source and switches of `entry`."""
        rows = self._rows.get((entry.operator, entry.provider, entry.device), [])
        switches = self._switches(entry.operator) if rows else ()
        return [
            row
            for row in rows
            if row.study.build.source == entry.build.source
            and all(row.study.problem.get(key) == entry.problem.get(key) for key in switches)
        ]

    def with_warning(self, entry: Entry) -> Entry:
        """Returns `entry`, with a warning if its config was wrong on another problem."""
        for row in self.beside(entry):
            if row.trial.config == entry.config:
                warning = f"{WRONG_ELSEWHERE} at {problem_label(row.study)}. See `cktune report --all`."
                return replace(entry, warnings=(*entry.warnings, warning))
        return entry


def _is_wrong(trial: Trial) -> bool:
    return trial.status == "wrong" or (trial.status == "edge" and not trial.known_fault)
