"""Says in words which provider is the fastest, for one size and over many."""

from collections import defaultdict
from collections.abc import Iterable

from cktune.reporting import labels
from cktune.reporting.group import RankingGroup
from cktune.reporting.rows import Row


def rivals(group: RankingGroup) -> list[Row]:
    """Returns the best row of each provider but the winner's, the fastest first."""
    best: dict[str, Row] = {}
    for row in group.counted:
        if row.rank:
            best.setdefault(row.study.provider, row)
    return sorted(best.values(), key=lambda row: row.rank or 0)[1:]


def lead_over(group: RankingGroup, row: Row) -> float | None:
    """Returns the winner's speedup over `row`, or None if their times do not tell them apart."""
    winner = group.winner
    return None if winner is None or row.tied or row.noisy else row.slowdown_against(winner)


def verdict(group: RankingGroup) -> str:
    """Returns how the winner's provider compares with each other one, or nothing if it is alone."""
    clauses = []
    for row in rivals(group):
        other, lead = row.study.provider, lead_over(group, row)
        if lead:
            clauses.append(f"{labels.times(lead)} as fast as {other}")
        else:
            clauses.append(f"tied with {other}" if row.tied else f"too noisy to tell from {other}")
    return f"{group.ranked[0].study.provider} is {', and '.join(clauses)}." if clauses else ""


def wins(beaten: Iterable[tuple[RankingGroup, Row]]) -> list[str]:
    """Returns a line for each operator, device, winning provider and other provider.

    `beaten` holds the other providers' best rows. The device is named if there are several.
    """
    beaten = list(beaten)
    several_devices = len({group.device for group, _ in beaten}) > 1
    leads: dict[tuple[str, str, str], list[tuple[float, str]]] = defaultdict(list)
    for group, row in beaten:
        study, winner = row.study, group.winner
        if winner and winner.study.provider != study.provider and (lead := lead_over(group, row)):
            subject = f"{study.operator} on {group.device.label}" if several_devices else study.operator
            leads[subject, winner.study.provider, study.provider].append((lead, labels.problem_label(study)))
    return [
        f"{subject}: {faster} ranked first and beat {slower} at {labels.count(len(found), 'size')}, "
        f"by up to {labels.times(max(found)[0])} at {max(found)[1]}."
        for (subject, faster, slower), found in leads.items()
    ]
