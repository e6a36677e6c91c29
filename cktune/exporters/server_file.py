"""Chooses the entries of one config file of vLLM or SGLang.

A file hides the one that the server ships, and the server takes the entry with the nearest token count. So a
file must answer for every count, and with nothing slower than the server's present choice.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from cktune.core.errors import InputError
from cktune.core.params import Config, Params, Problem
from cktune.core.records import DeviceId, Study
from cktune.core.server_choices import Choice, ServerChoices
from cktune.exporters.winners import ExportableRows
from cktune.reporting.labels import count, problem_label
from cktune.reporting.ranking import Ranking
from cktune.reporting.rows import Row


class ConfigFile:
    """The entries of one file: the tuned ones that are safe and faster, and the present choice elsewhere."""

    def __init__(self, name: str, exportables: Sequence[ExportableRows], ranking: Ranking) -> None:
        _require_one_layer(name, exportables)
        newest = max(exportables, key=lambda exportable: exportable.winner.study.at)
        self._name = name
        self._study = newest.winner.study
        self._present = dict(choices_of(self._study).present)
        self.folder = choices_of(self._study).folder
        """The folder inside the server's package that the file must be copied to, if any."""
        layer = _layer(newest.group.device, self._study)
        rows = [
            row
            for group in (*ranking.groups, *ranking.superseded)
            for row in (*group.edge, *group.failed)
            if _layer(group.device, row.study) == layer and self._is_current(row.study)
        ]
        self._failed = {row.trial.config for row in rows}
        self._wrong = {row.trial.config for row in rows if row.trial.status in ("wrong", "edge")}
        self.warnings: list[str] = []
        self._tuned: dict[int, Choice] = {}
        for exportable in exportables:
            self._add(exportable)
        self._entries = {tokens: self._entry_at(tokens) for tokens in sorted(self._present)}

    def texts(self, has_down_file: bool) -> dict[str, str]:
        files = {self._name: {tokens: choice.entry for tokens, choice in self._entries.items()}}
        if has_down_file:
            down = {tokens: choice.down or choice.entry for tokens, choice in self._entries.items()}
            files[f"{self._name.removesuffix('.json')}_down.json"] = down
        return {name: json.dumps(body, indent=4) + "\n" for name, body in files.items()}

    def summary(self) -> str:
        changed = sum(choice != self._present[tokens] for tokens, choice in self._entries.items())
        return (
            f"{self._name}: {count(len(self._entries), 'token count')}, {len(self._tuned)} tuned. "
            f"{changed} changed, and the others keep the server's present choice."
        )

    def _is_current(self, study: Study) -> bool:
        return (study.provider, study.build.packages) == (self._study.provider, self._study.build.packages)

    def _add(self, exportable: ExportableRows) -> None:
        study = exportable.winner.study
        tokens = _tokens_of(study)
        then = choices_of(study).present[tokens]
        present = self._present.setdefault(tokens, then)
        if not self._is_current(study) or then != present:
            self._warn(tokens, "it was tuned against an older choice or version of the server. Run it again")
            return
        safe = [row for row in exportable.rows if row.trial.config not in self._failed]
        baseline = next((row for row in exportable.rows if row.trial.config == study.baseline), None)
        if study.baseline in self._wrong:
            if safe:
                self._tuned[tokens] = _choice_of(safe[0])
                self._warn(tokens, "the server's present choice gave wrong results, so it is replaced")
        elif baseline:
            faster = next((row for row in safe if _is_clearly_faster(row, baseline)), None)
            self._tuned[tokens] = _choice_of(faster) if faster else present
        else:
            # Its failure may be this machine's, and nothing is known to be faster.
            self._warn(tokens, "the server's present choice was not timed, so it stays. Use --retry-failed")

    def _entry_at(self, tokens: int) -> Choice:
        present = self._present[tokens]
        if tokens in self._tuned or Config(present.config) not in self._wrong:
            return self._tuned.get(tokens, present)
        if not self._tuned:
            raise InputError(f"{self._name}: every config was wrong at some token count. Tune with others.")
        nearest = min(self._tuned, key=lambda tuned: abs(tuned - tokens))
        self._warn(tokens, f"the server's present choice gave wrong results, so it gets that for {nearest}")
        return self._tuned[nearest]

    def _warn(self, tokens: int, reason: str) -> None:
        self.warnings.append(f"{self._name}, {count(tokens, 'token')}: {reason}.")


def choices_of(study: Study) -> ServerChoices:
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        choices = ServerChoices.from_details(study.details or Params())
        # A log may come from anyone, and must not have files written outside the folder.
        path = PurePosixPath(choices.file)
        if not path.is_absolute() and ".." not in path.parts and _tokens_of(study) in choices.present:
            return choices
    raise InputError(f"The log of {problem_label(study)} is damaged. Tune that size again.")


def _tokens_of(study: Study) -> int:
    return int(study.problem[study.dimensions[0]])


def _choice_of(row: Row) -> Choice:
    return Choice(dict(row.trial.details or row.trial.config), None, dict(row.trial.config))


def _is_clearly_faster(row: Row, baseline: Row) -> bool:
    if not (row.shown and baseline.shown) or row.disturbed or baseline.disturbed:
        return False
    return row.shown.ci_us[1] < baseline.shown.ci_us[0]


def _layer(device: DeviceId, study: Study) -> tuple[DeviceId, str, Problem]:
    return device, study.operator, study.problem.replace(**{study.dimensions[0]: 0})


def _require_one_layer(name: str, exportables: Sequence[ExportableRows]) -> None:
    layers = {_layer(each.group.device, each.group.study): each.group for each in exportables}
    if len(layers) > 1:
        first, second = (f"{problem_label(g.study)} on {g.device.label}" for g in list(layers.values())[:2])
        raise InputError(
            f"Two problems have the one file name {name}: {first}, and {second}. Choose one with --sizes, "
            "--dtype or --device, or tune each into a folder of its own."
        )
