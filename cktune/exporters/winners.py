"""Finds the exportable rows for each operator, provider, device, problem and weight layout."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cktune.core.best import Entry, SearchStats
from cktune.core.records import CPU_CAVEAT
from cktune.reporting.group import RankingGroup
from cktune.reporting.rows import Row, fastest_first


@dataclass(frozen=True)
class ExportableRows:
    """The candidates for one export entry: a ranking group's rows for one provider and weight layout."""

    group: RankingGroup
    rows: list[Row]
    """The rows that may be exported, the winner first."""

    @property
    def winner(self) -> Row:
        return self.rows[0]

    @property
    def family(self) -> tuple[object, ...]:
        """Returns the operator, provider, device and layout. Problems that share these can share a config."""
        study = self.winner.study
        return study.operator, study.provider, self.group.device, self.winner.trial.layout

    def slowdown(self, row: Row) -> float:
        return row.slowdown_against(self.winner)

    def entry(self, row: Row) -> Entry:
        """Returns the export entry for `row`."""
        study, trial = row.study, row.trial
        assert row.measurement
        return Entry(
            operator=study.operator,
            provider=study.provider,
            status="ok" if trial.status == "ok" else "edge",
            device=self.group.device,
            problem=study.problem,
            dimensions=study.dimensions,
            config=trial.config,
            layout=trial.layout,
            details=trial.details,
            time_us=row.measurement.time_us,
            ci_us=row.measurement.ci_us,
            baseline_us=row.baseline_us,
            slowdown=round(self.slowdown(row), 4),
            disturbed=row.disturbed,
            resources=trial.resources,
            timing=study.timing,
            search=SearchStats(*self.group.searched(study), raced=row.stage == "raced"),
            build=study.build,
            objects=trial.objects,
            other_source=trial.other_source,
            warnings=tuple(self._warnings(row)),
        )

    def _warnings(self, row: Row) -> Iterator[str]:
        if self.group.device.emulated:
            yield CPU_CAVEAT
        if row.trial.status == "edge":
            yield f"The {row.study.provider} provider has a known fault: {row.trial.reason}"
        if row.disturbed:
            yield "Timed on a busy or drifting device. Run again when it is idle."
        if row.stage == "waiting":
            yield "Chosen on screening samples alone. Run again to finish the race."


def is_among(provider: str, asked: str | None) -> bool:
    """Returns whether `provider` is asked for. `asked` has commas between its names, and None is all."""
    return asked is None or provider == asked or provider in asked.split(",")


def exportable_rows(groups: Sequence[RankingGroup], provider: str | None = None) -> list[ExportableRows]:
    """Returns the exportable rows for each operator, provider, device, problem and weight layout.

    If a problem was timed in several ways, a cold cache is preferred to a warm one, then the newest study.
    Only the newest build counts: a config that passed in an older one may be wrong in it.
    """
    studies = sorted(
        ((group.device, study) for group in groups for study in group.studies), key=lambda pair: pair[1].at
    )
    newest = {(device, s.operator, s.provider, s.problem): s.build for device, s in studies}
    timings: dict[tuple[object, ...], list[ExportableRows]] = defaultdict(list)
    for group in groups:
        for exportable in _exportables_of(group):
            study = exportable.winner.study
            current = study.build == newest[group.device, study.operator, study.provider, study.problem]
            if current and is_among(study.provider, provider):
                timings[exportable.family, group.study.problem].append(exportable)
    return [max(exportables, key=_preference) for exportables in timings.values()]


def _exportables_of(group: RankingGroup) -> Iterator[ExportableRows]:
    by_layout: dict[tuple[str, str | None], list[Row]] = defaultdict(list)
    for row in group.ranked + [row for row in group.edge if row.trial.known_fault]:
        by_layout[row.study.provider, row.trial.layout].append(row)
    for rows in by_layout.values():
        # Sort again, since the race's winner may have another layout.
        yield ExportableRows(group, fastest_first([row for row in rows if row.rank] or rows))


def _preference(exportable: ExportableRows) -> tuple[bool, float]:
    return exportable.winner.study.timing.cache == "cold", exportable.winner.study.at
