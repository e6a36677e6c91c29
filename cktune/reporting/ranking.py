"""Ranks the histories of a results folder, using only what the logs say."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from cktune.core.params import Config
from cktune.core.records import Study, Trial
from cktune.reporting.group import RankingGroup, rank_group, section_of
from cktune.reporting.labels import count, problem_order
from cktune.reporting.model_summary import ModelSummary
from cktune.store.history import History

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Ranking:
    """The ranked groups of a results folder, in report order."""

    groups: list[RankingGroup]
    notes: list[str]
    """Messages that say what was left out, and why."""
    superseded: Sequence[RankingGroup] = ()
    """The configs that failed their check in an older build, and have not passed that problem since."""
    models: Sequence[ModelSummary] = ()
    """A summary of each model that these groups were tuned for."""

    @property
    def studies(self) -> list[Study]:
        return [study for group in self.groups for study in group.studies]

    @cached_property
    def table(self) -> "pd.DataFrame":
        """Returns one row per config, failures included. docs/reports.md describes the columns."""
        from cktune.reporting.frame import to_frame

        return to_frame(self.groups)


def rank(histories: Iterable[History]) -> Ranking:
    """Ranks a group for each operator, device, problem and timing, from each provider's newest build."""
    newest: dict[tuple[object, ...], dict[str, History]] = defaultdict(dict)
    superseded: Counter[tuple[str, str]] = Counter()
    older_faults = []
    # Skip histories with no trials, so that a run stopped early does not hide an older build's results.
    tried = _share_faults(history for history in histories if history.trials)
    for history in sorted(tried, key=lambda history: history.study.at, reverse=True):
        study = history.study
        providers = newest[study.operator, history.device, study.problem, study.timing]
        kept = providers.setdefault(study.provider, history)
        if kept is not history:
            subject = f"{study.operator} ({study.provider}) on {history.device.label}"
            superseded[subject, _build_changes(history, kept)] += len(history.trials)
            if faults := _standing_faults(history, kept):
                older_faults.append(rank_group([replace(history, trials=faults, races=[])]))
    groups = [rank_group([held[name] for name in sorted(held)]) for held in newest.values()]
    notes = [
        f"Left out {count(trials, 'trial')} of {subject} from an older build (another {changes})."
        for (subject, changes), trials in sorted(superseded.items())
    ]
    groups.sort(key=lambda group: (section_of(group), problem_order(group.study)))
    return Ranking(groups, notes, older_faults)


def _standing_faults(old: History, new: History) -> dict[Config, Trial]:
    passed = {config for config, trial in new.trials.items() if trial.status == "ok"}
    return {c: t for c, t in old.trials.items() if t.status in ("wrong", "edge") and c not in passed}


def _share_faults(histories: Iterable[History]) -> list[History]:
    """Returns copies of the histories in which a failed check or a crash applies under every timing."""
    copies = [replace(history, trials=dict(history.trials), edges_elsewhere={}) for history in histories]
    same_kernels: dict[tuple[object, ...], list[History]] = defaultdict(list)
    for history in copies:
        study = history.study
        same_kernels[study.operator, study.provider, history.device, study.problem, study.build].append(
            history
        )
    for siblings in same_kernels.values():
        for history in siblings:
            history.share_faults_of(siblings)
    return copies


def _build_changes(old: History, new: History) -> str:
    before, after = asdict(old.study.build), asdict(new.study.build)
    return ", ".join(part for part in before if before[part] != after[part])
