"""From the histories in a results folder to ranked tables. It knows only what the logs say."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from cktune.reporting.group import RankingGroup, rank_group, section_of
from cktune.reporting.labels import count, problem_order
from cktune.store.history import History

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Ranking:
    groups: list[RankingGroup]
    notes: list[str]
    """What was left out, and why."""

    @cached_property
    def table(self) -> "pd.DataFrame":
        """One row a config, failures included. docs/reports.md describes the columns."""
        from cktune.reporting.frame import to_frame

        return to_frame(self.groups)


def rank(histories: Iterable[History]) -> Ranking:
    """One contest for each operator, device, problem and timing, among each provider's newest build."""
    newest: dict[tuple[object, ...], dict[str, History]] = defaultdict(dict)
    superseded: Counter[tuple[str, str]] = Counter()
    # A run stopped before its first trial has nothing to replace an older build's results with.
    tried = _share_faults(history for history in histories if history.trials)
    for history in sorted(tried, key=lambda history: history.study.at, reverse=True):
        study = history.study
        providers = newest[study.operator, history.device, study.problem, study.timing]
        kept = providers.setdefault(study.provider, history)
        if kept is not history:
            subject = f"{study.operator} ({study.provider}) on {history.device.label}"
            superseded[subject, _build_changes(history, kept)] += len(history.trials)
    groups = [rank_group([held[name] for name in sorted(held)]) for held in newest.values()]
    notes = [
        f"Left out {count(trials, 'trial')} of {subject} from an older build (another {changes})."
        for (subject, changes), trials in sorted(superseded.items())
    ]
    return Ranking(sorted(groups, key=lambda c: (section_of(c), problem_order(c.study))), notes)


def _share_faults(histories: Iterable[History]) -> list[History]:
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
