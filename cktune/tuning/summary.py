"""What a run leaves behind: counts, a ranking, and the ranked tables on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.reporting.formats.ranked_csv import write_ranked_csvs
from cktune.reporting.group import RankingGroup
from cktune.reporting.ranking import Ranking, rank
from cktune.reporting.rows import Row
from cktune.tuning.observer import Observer
from cktune.tuning.run_log import RunLog


@dataclass(frozen=True)
class RunSummary:
    measured: int
    reused: int
    failed: int
    """Among the measured and the reused."""
    total: int
    ranking: Ranking
    """The selected configs, and the winner of all that the logs hold."""
    unsolved: Sequence[str]
    """Problems for which no config passed."""
    log: Path
    """Unlike GPUs have a log each, in one folder. This is the first one's."""
    tables: Sequence[Path]


def summarise_run(ledgers: Sequence[RunLog], results: Path, observer: Observer) -> RunSummary:
    jobs = [job for ledger in ledgers for job in ledger.jobs]
    tracks = [track for job in jobs for track in job.tracks]
    if drifted := sum(track.drifted() for track in tracks):
        observer.warn(
            f"The device slowed down during {drifted} trials, going by a control config. "
            "Run again when nothing else uses it, and those are measured afresh."
        )
    ranking = rank(history for ledger in ledgers for history in ledger.histories())
    tables = write_ranked_csvs(ranking, results)
    by_study = {id(track.study): track for track in tracks}

    def is_selected(row: Row) -> bool:
        track = by_study.get(id(row.study))
        return track is not None and track.selects(row.trial.config)

    def narrowed(group: RankingGroup) -> RankingGroup:
        ranked = [row for row in group.ranked if row.rank == 1 or is_selected(row)]
        edge, failed = (list(filter(is_selected, rows)) for rows in (group.edge, group.failed))
        return replace(group, ranked=ranked, edge=edge, failed=failed)

    trials = [trial for track in tracks for trial in track.standing()]
    return RunSummary(
        measured=sum(len({trial.config for trial in track.measured}) for track in tracks),
        reused=sum(len(track.reused) for track in tracks),
        failed=sum(trial.status != "ok" for trial in trials),
        total=sum(track.study.total for track in tracks),
        ranking=Ranking([narrowed(group) for group in ranking.groups], []),
        unsolved=[job.label for job in jobs if not any(track.solved() for track in job.tracks)],
        log=ledgers[0].log.path,
        tables=tables,
    )
