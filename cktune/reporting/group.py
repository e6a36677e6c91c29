"""Ranks the configs that share an operator, device, problem and way of timing."""

from collections.abc import Sequence
from dataclasses import dataclass

from cktune.core.records import DeviceId, Study
from cktune.core.statistics import is_clearly_lower, is_noisy
from cktune.reporting.rows import Row, fastest_first, overlap, rows_of
from cktune.store.history import History

# A row that is this much slower than the winner is not tied with it, whatever the intervals say.
_WIDEST_TIE = 1.10


@dataclass(frozen=True)
class RankingGroup:
    """The results of all providers for one operator, device, problem and way of timing."""

    device: DeviceId
    studies: tuple[Study, ...]
    """The study of each provider in the group."""
    ranked: list[Row]
    edge: list[Row]
    failed: list[Row]
    unlisted: Sequence[Row] = ()
    """In a run's table, the rows of providers that it did not tune. They are counted and compared with."""

    @property
    def study(self) -> Study:
        """Returns the first study. Use it only for what providers share: operator, problem and timing."""
        return self.studies[0]

    @property
    def winner(self) -> Row | None:
        return self.ranked[0] if self.ranked else None

    @property
    def usable(self) -> Row | None:
        """Returns the winner or, with none, the fastest config with only its provider's known fault."""
        return self.winner or next((row for row in self.edge if row.trial.known_fault), None)

    @property
    def rows(self) -> list[Row]:
        return self.ranked + self.edge + self.failed

    @property
    def counted(self) -> list[Row]:
        """Returns the listed rows, and then the unlisted."""
        return [*self.rows, *self.unlisted]

    def shown(self, top: int | None) -> list[Row]:
        """Returns the first `top` ranked and `edge` rows, each provider's best, and each baseline.

        If `top` is None, returns all rows.
        """
        if top is None:
            return self.rows
        best_of = {row.study.provider: row for row in reversed(self.ranked)}
        return [
            row
            for rows, count in ((self.ranked, top), (self.edge, top), (self.failed, 0))
            for index, row in enumerate(rows)
            if index < count or row.is_baseline or row is best_of.get(row.study.provider)
        ]

    def searched(self, study: Study) -> tuple[int, int]:
        """Returns how many configs of one provider's study were tried, and how many there are."""
        tried = sum(row.study is study for row in self.counted)
        # Runs with different sweeps add up, so more may have been tried than the last sweep holds.
        return tried, max(tried, study.total)


def section_of(group: RankingGroup) -> tuple[str, str, str, str]:
    """Returns the key of a group's report section. Groups that differ only in their problem share one."""
    study = group.study
    return study.operator, group.device.label, study.timing.cache, study.timing.timer


def rank_group(histories: Sequence[History]) -> RankingGroup:
    """Ranks the configs of `histories` against each other. There must be one history per provider."""
    rows = [row for history in histories for row in rows_of(history)]
    _assign_baselines(rows, histories)
    ranked = fastest_first(row for row in rows if row.trial.status == "ok")
    for place, row in enumerate(ranked, start=1):
        row.rank = place
    _mark_contradictions(ranked, histories)
    _mark_ties(ranked)
    return RankingGroup(
        device=histories[0].device,
        studies=tuple(history.study for history in histories),
        ranked=ranked,
        edge=fastest_first(row for row in rows if row.trial.status == "edge"),
        failed=sorted(
            (row for row in rows if not row.measurement), key=lambda r: (r.trial.status, r.trial.at)
        ),
    )


def _mark_contradictions(ranked: Sequence[Row], histories: Sequence[History]) -> None:
    """Withholds screening times that are clearly below the winner's, and marks their race as disturbed.

    Release 0.1.0 did not judge its races, and its reports showed every logged time. They still do.
    """
    if not ranked or not (best := ranked[0].measurement):
        return
    judged = {h.study.provider for h in histories if any(race.doubt is not None for race in h.races)}
    lower = [row for row in ranked if row.measurement and is_clearly_lower(row.measurement, best)]
    for row in lower:
        row.noisy = row.disturbed = True
        row.withheld = row.study.provider in judged
    contradicted = {row.study.provider for row in lower}
    for row in ranked:
        row.disturbed |= row.stage == "raced" and row.study.provider in contradicted


def _mark_ties(ranked: Sequence[Row]) -> None:
    """Marks each row whose interval overlaps the winner's as tied, or as too noisy to judge."""
    if not ranked or not (best := ranked[0].measurement):
        return
    winner = ranked[0]
    winner.noisy = is_noisy(best)
    for row in ranked[1:]:
        if row.measurement and overlap(row.measurement, best):
            measured_well = not (
                winner.noisy or winner.disturbed or row.disturbed or is_noisy(row.measurement)
            )
            row.tied = measured_well and row.slowdown_against(winner) <= _WIDEST_TIE
            row.noisy = not row.tied


def _assign_baselines(rows: list[Row], histories: Sequence[History]) -> None:
    """Sets each row's baseline: the fastest shipped one if its provider has none, else its provider's."""
    trials = {history.study.provider: history.trials.get(history.study.baseline) for history in histories}
    own = {row.study.provider: row for row in rows if row.trial is trials[row.study.provider]}
    shipped = {name: row for name, row in own.items() if row.study.baseline_is_shipped and row.measurement}
    fastest = next(iter(fastest_first(shipped.values())), None)
    for row in rows:
        row.baseline = shipped.get(row.study.provider) or fastest or own.get(row.study.provider)
