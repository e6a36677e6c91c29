"""What a run leaves behind: counts, a ranking, and the ranked tables on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.reporting.formats.ranked_csv import write_ranked_csvs
from cktune.reporting.group import RankingGroup
from cktune.reporting.model_summary import summarise_models
from cktune.reporting.ranking import Ranking, rank
from cktune.reporting.rows import Row
from cktune.tuning.device_group import DeviceGroup
from cktune.tuning.observer import Observer


@dataclass(frozen=True)
class RunSummary:
    measured: int
    reused: int
    failed: int
    """How many of the measured and the reused did not pass."""
    total: int
    capped: bool
    """Whether a limit on the number of configs, rather than on time, left some untried."""
    ranking: Ranking
    """The selected configs, and the winner of all that the logs hold."""
    unsolved: Sequence[str]
    """Problems for which no config passed."""
    log: Path
    """The log of the first model of GPU. Any others have theirs in the same folder."""
    tables: Sequence[Path]


def summarise_run(groups: Sequence[DeviceGroup], results: Path, observer: Observer) -> RunSummary:
    """Ranks the run's problems, and writes their tables."""
    jobs = [job for group in groups for job in group.jobs]
    studies = [study for job in jobs for study in job.studies]
    if drifted := sum(study.mark_drift() for study in studies):
        observer.warn(
            f"The device slowed down during {drifted} trials, going by a control config. "
            "Run again when nothing else uses it, and those are measured afresh."
        )
    for job in jobs:
        if race := next(filter(None, (study.doubted_race() for study in job.studies)), None):
            observer.warn(f"The timing of {job.label} was disturbed: {race.doubt}. Run again to repeat it.")
    histories = [history for group in groups for history in group.histories()]
    ranking = rank(histories)
    tables = write_ranked_csvs(ranking, results)
    model_runs = [run for group in groups for run in group.log.model_runs]
    models = summarise_models(model_runs, ranking.groups, results, histories)
    by_record = {id(study.record): study for study in studies}

    def is_selected(row: Row) -> bool:
        study = by_record.get(id(row.study))
        return study is not None and study.selects(row.trial.config)

    def narrowed(group: RankingGroup) -> RankingGroup:
        ranked = [row for row in group.ranked if row.rank == 1 or is_selected(row)]
        edge, failed = (list(filter(is_selected, rows)) for rows in (group.edge, group.failed))
        unlisted = [row for row in group.rows if row.rank != 1 and id(row.study) not in by_record]
        return replace(group, ranked=ranked, edge=edge, failed=failed, unlisted=unlisted)

    return RunSummary(
        measured=sum(len({trial.config for trial in study.measured}) for study in studies),
        reused=sum(len(study.reused) for study in studies),
        failed=sum(trial.status != "ok" for study in studies for trial in study.selected_trials()),
        total=sum(study.record.total for study in studies),
        capped=any(study.capped and not study.remaining for study in studies),
        ranking=Ranking([narrowed(group) for group in ranking.groups], [], models=models),
        unsolved=[job.label for job in jobs if not any(study.solved() for study in job.studies)],
        log=groups[0].log.path,
        tables=tables,
    )
