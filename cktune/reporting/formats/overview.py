"""Prints two more terminal views: the winners of many sizes, and why each wins."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cktune.core.params import spell
from cktune.reporting import labels, providers
from cktune.reporting.formats import columns
from cktune.reporting.formats.columns import Column
from cktune.reporting.formats.config_text import listed, varying_parameters
from cktune.reporting.formats.fitted_table import print_table
from cktune.reporting.formats.terminal import print_legend, print_line, print_title, print_verdict
from cktune.reporting.group import RankingGroup, section_of
from cktune.reporting.ranking import Ranking

_EFFECTS_SHOWN = 8


def print_overview(ranking: Ranking, console: Console, more: str) -> None:
    """Prints one row for each size, with its winner. `more` says how to see whole configs."""
    used: set[str] = set()
    for _, alike in groupby(
        ranking.groups, key=lambda group: (section_of(group), labels.variant_of(group.study))
    ):
        used |= _print_winners(
            sorted(alike, key=lambda g: labels.shape_order(labels.size_of(g.study))), console
        )
    print_legend(console, ranking.groups, used)
    print_line(console, f"Only the winners of {len(ranking.groups)} sizes. For whole configs: {more}")


def _print_winners(groups: Sequence[RankingGroup], console: Console) -> set[str]:
    """Prints the winners of problems that differ only in size. Returns the heads and marks that it used."""
    study, won = groups[0].study, [group for group in groups if group.winner]
    winners = [group.ranked[0] for group in won]
    sizes, shared = columns.size_column([labels.size_of(group.study) for group in won])
    marks = [columns.marks_of(row) for row in winners]
    essential = [sizes, Column("", marks, wordy=True), *columns.time_columns(winners)]
    if any(map(providers.rivals, won)):
        essential += _provider_columns(won)
    else:
        essential += columns.provider_column(groups, winners)
    rates, configs = columns.rate_columns(winners), varying_parameters(listed(winners))
    print_title(groups[0], console, f"{study.operator} {labels.variant_of(study)} {shared}")
    left_out = print_table(console, essential, [None] * len(won), [rates], configs.column, wrap=False)
    # Where the rows hold their configs in part, the rest would be of no use.
    for line in () if any(configs.column.cells) else configs.lines:
        print_line(console, line)
    for group in groups:
        if not group.winner:
            print_line(console, f"{labels.size_of(group.study)}: {columns.tally(group)}", "red")
    for line in providers.wins((group, row) for group in won for row in providers.rivals(group)):
        print_line(console, line, "bold")
    searched = [group.searched(study) for group in groups for study in group.studies]
    tried, total = map(sum, zip(*searched, strict=True))
    failed = sum(row.trial.status != "ok" for group in groups for row in group.counted)
    print_line(
        console, f"Tried {tried} of {total} configs; {failed or 'none'} failed or wrong on edge inputs."
    )
    console.print()
    return {*"".join(marks), *(column.head for column in essential + rates if column not in left_out)}


def _provider_columns(groups: Sequence[RankingGroup]) -> list[Column]:
    """Returns each size's fastest provider, and its speedup over the next."""
    leads = []
    for group in groups:
        row = next(iter(providers.rivals(group)), None)
        if row is None:
            leads.append("-")
        elif lead := providers.lead_over(group, row):
            leads.append(f"{labels.times(lead)} over {row.study.provider}")
        else:
            leads.append(f"{'tied with' if row.tied else 'unclear over'} {row.study.provider}")
    fastest = [group.ranked[0].study.provider for group in groups]
    return [Column("fastest", fastest, wordy=True), Column("lead", leads, wordy=True)]


def print_explanations(ranking: Ranking, console: Console) -> None:
    """Prints each group's winner, what limits it, the parameters that matter, and hints."""
    for group in ranking.groups:
        print_title(group, console)
        _print_explanation(group, console)
        print_verdict(group, console)
        print_line(console, columns.tally(group))
        console.print()
    print_line(console, "explains: the share of the variance in log time, beyond the rows above.", "dim")
    print_line(console, "next best, costs: the fastest config with another value, against the winner.", "dim")


def _print_explanation(group: RankingGroup, console: Console) -> None:
    from cktune.reporting.importance import explain

    winner, why = group.winner, explain(group)
    if winner is None or why is None:
        return
    gain = f", {labels.times(winner.speedup)} the baseline's speed" if winner.speedup else ""
    caveats = "".join(f" ({columns.MARKS[mark]})" for mark in columns.marks_of(winner))
    print_line(console, f"Winner: {winner.study.provider} {winner.trial.config}", "green")
    print_line(
        console,
        f"Time: {labels.microseconds(winner.time_us)} µs ±{labels.margin(winner.measurement)}{gain}{caveats}",
    )
    print_line(console, f"Limit: {why.limit}; {why.evidence}.")
    if why.effects:
        table = Table("parameter", box=None, pad_edge=False, header_style="bold")
        for head in ("explains", "winner", "next best", "costs"):
            table.add_column(head, justify="right", overflow="fold")
        for effect in why.effects[:_EFFECTS_SHOWN]:
            cost = (
                columns.MARKS["?"] if effect.noisy else "tied" if effect.tied else f"{effect.cost - 1:+.1%}"
            )
            cells = (
                effect.parameter,
                labels.percent(effect.share),
                spell(effect.best),
                spell(effect.other),
                cost,
            )
            table.add_row(*(Text(labels.one_line(cell)) for cell in cells))
        console.print(table)
    for hint in why.hints:
        print_line(console, f"Hint: {hint}", "yellow")
