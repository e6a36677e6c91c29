"""Packs the data for the page's scripts. Rows are arrays of indices into pools, to keep the report small."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict
from typing import Any, Generic, TypeVar

from cktune.core.params import Config, spell
from cktune.core.records import Resources
from cktune.reporting import labels, providers
from cktune.reporting.formats import columns
from cktune.reporting.formats.html.sections import Section
from cktune.reporting.formats.html.speed_lines import speed_lines
from cktune.reporting.formats.html.terms import REMARKS, TERMS
from cktune.reporting.group import RankingGroup
from cktune.reporting.importance import explain
from cktune.reporting.rows import Row

_EFFECTS_SHOWN = 4
_LONGEST_REASON = 1000
_REASON_CHARACTERS = 1_000_000
"""The limit for all reasons together. Compiler output differs by config and could dominate the page."""
_NO_ROOM = "See cktune report --all."

Item = TypeVar("Item", bound=Hashable)


class _Pool(dict[Item, int], Generic[Item]):
    """Gives each distinct item the next index when it is first looked up."""

    def __missing__(self, item: Item) -> int:
        self[item] = len(self)
        return self[item]


class _Packer:
    def __init__(self) -> None:
        self.names: _Pool[tuple[str, ...]] = _Pool()
        self.configs: _Pool[Config] = _Pool()
        self.resources: _Pool[Resources | None] = _Pool()
        self.states: _Pool[tuple[str, str, str, str]] = _Pool()
        self.hints: _Pool[str] = _Pool()
        self.reasons: set[str] = set()
        self.room = _REASON_CHARACTERS

    def row(self, row: Row) -> list[float | str]:
        """Packs a row into the array that `Row` in data.js reads."""
        trial = row.trial
        state = row.study.provider, trial.status, columns.marks_of(row), self._reason(row.reason)
        packed: list[float | str] = [
            self.configs[trial.config],
            self.states[state],
            self.resources[trial.resources],
        ]
        if row.shown:
            # The time keeps every digit: rounded twice, it could differ from the terminal's.
            packed += row.shown.time_us, labels.margin(row.shown)
        return packed

    def pools(self) -> dict[str, Any]:
        # Values are spelt here, since JavaScript would write 1.0 as 1.
        values: _Pool[str] = _Pool()
        return {
            "configs": [
                [self.names[tuple(config)], *(values[spell(value)] for value in vars(config).values())]
                for config in self.configs
            ],
            "values": list(values),
            "names": list(self.names),
            "hints": list(self.hints),
            "states": list(self.states),
            "resources": [asdict(used) if used else None for used in self.resources],
        }

    def _reason(self, reason: str) -> str:
        reason = reason[:_LONGEST_REASON]
        if reason and reason not in self.reasons:
            if self.room <= 0:
                return _NO_ROOM
            self.reasons.add(reason)
            self.room -= len(reason)
        return reason


def page_data(sections: Sequence[Section]) -> dict[str, Any]:
    """Returns the data that the page embeds as JSON."""
    packer = _Packer()
    return {
        "sections": [[_size(group, section, packer) for group in section.groups] for section in sections],
        "places": [section.place for section in sections],
        "speeds": [speed_lines(section) for section in sections],
        "marks": columns.MARKS,
        "remarks": REMARKS,
        "terms": TERMS,
        **packer.pools(),
    }


def _size(group: RankingGroup, section: Section, packer: _Packer) -> dict[str, Any]:
    why = explain(group)
    return {
        "label": labels.problem_label(group.study),
        "software": section.software_of(group),
        "providers": {
            study.provider: {
                "bytes": study.bytes,
                "flops": study.flops,
                "copyGbps": study.copy_gbps,
                "peakTflops": study.peak_tflops,
                "software": section.software(study),
                "baselineUs": next(row.baseline_us for row in group.rows if row.study is study),
            }
            for study in group.studies
        },
        "verdict": providers.verdict(group),
        "tally": columns.tally(group),
        "why": why
        and {
            "limit": why.limit,
            "evidence": why.evidence,
            "hints": [packer.hints[hint] for hint in why.hints],
            "effects": [[e.parameter, labels.percent(e.share)] for e in why.effects[:_EFFECTS_SHOWN]],
        },
        "rows": [packer.row(row) for row in group.rows],
    }
