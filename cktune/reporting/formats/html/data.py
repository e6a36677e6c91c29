"""Packs the data for the page's scripts. Rows are arrays of indices into pools, to keep the report small."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict
from typing import Any, Generic, TypeVar

from cktune.core.params import Config
from cktune.core.records import Resources
from cktune.reporting import labels
from cktune.reporting.formats import columns
from cktune.reporting.group import RankingGroup
from cktune.reporting.importance import explain
from cktune.reporting.rows import Row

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
        self.reasons: set[str] = set()
        self.room = _REASON_CHARACTERS

    def row(self, row: Row) -> list[float]:
        """Packs a row into the array that `unpackRow` in data.js reads."""
        trial = row.trial
        state = row.study.provider, trial.status, columns.marks_of(row), self._reason(row.reason)
        packed: list[float] = [
            self.configs[trial.config],
            self.states[state],
            self.resources[trial.resources],
        ]
        if row.shown:
            packed += (float(f"{time:.6g}") for time in (row.shown.time_us, *row.shown.ci_us))
        return packed

    def pools(self) -> dict[str, Any]:
        return {
            "configs": [[self.names[tuple(config)], *vars(config).values()] for config in self.configs],
            "names": list(self.names),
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


def page_data(sections: Sequence[Sequence[RankingGroup]]) -> dict[str, Any]:
    """Returns the data that the page embeds as JSON."""
    packer = _Packer()
    packed = [_section(groups, packer) for groups in sections]
    return {"sections": packed, "marks": columns.MARKS, **packer.pools()}


def _section(groups: Sequence[RankingGroup], packer: _Packer) -> list[dict[str, Any]]:
    several = len({labels.variant_of(group.study) for group in groups}) > 1
    return [_group(group, packer, with_variant=several) for group in groups]


def _group(group: RankingGroup, packer: _Packer, with_variant: bool) -> dict[str, Any]:
    winner, why = group.winner, explain(group)
    study = winner.study if winner else group.study
    return {
        "label": labels.problem_label(study),
        "tick": labels.short_size(study) + (f" {labels.variant_of(study)}" if with_variant else ""),
        "bytes": study.bytes,
        "flops": study.flops,
        "copyGbps": study.copy_gbps,
        "peakTflops": study.peak_tflops,
        "baselineUs": {row.study.provider: row.baseline_us for row in group.rows},
        "tally": columns.tally(group),
        "why": why
        and {
            "limit": why.limit,
            "evidence": why.evidence,
            "hints": why.hints,
            "effects": [[effect.parameter, round(effect.share, 3)] for effect in why.effects],
        },
        "rows": [packer.row(row) for row in group.rows],
    }
