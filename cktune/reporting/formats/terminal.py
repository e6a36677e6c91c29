"""Prints a model's summary and ranked tables in a terminal. They lose no information without colour."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from cktune.core.records import CPU_CAVEAT, DeviceId
from cktune.reporting import labels, providers
from cktune.reporting.formats import columns
from cktune.reporting.formats.columns import Column
from cktune.reporting.formats.config_text import ranked_configs
from cktune.reporting.formats.fitted_table import print_table
from cktune.reporting.formats.model_table import model_table
from cktune.reporting.group import RankingGroup
from cktune.reporting.next_steps import NextStep
from cktune.reporting.ranking import Ranking
from cktune.reporting.rows import Row

_LONGEST_REASON = 300


def print_models(ranking: Ranking, console: Console) -> None:
    """Prints the summary of each model that the ranking was tuned for."""
    for summary in ranking.models:
        table = model_table(summary)
        _print_heading(console, table.title, table.setup, summary.device)
        print_table(
            console,
            table.columns[:-1],
            ["bold" if last else None for last in table.is_sum],
            words=table.columns[-1],
        )
        for note in table.notes:
            print_line(console, note)
        print_steps(summary.steps, console)
        console.print()


def print_steps(steps: Iterable[NextStep], console: Console) -> None:
    for step in steps:
        print_line(console, f"{step.reason}{':' if step.command else '.'}", "bold")
        if step.command:
            # A command is never broken, so that it can be copied.
            console.print(Text(labels.printable(f"  {step.command}"), style="green"), soft_wrap=True)


def print_ranking(ranking: Ranking, console: Console, top: int | None) -> None:
    """Prints the best `top` configs of each group, or all for None. The caller prints `ranking.notes`."""
    for _, alike in groupby(ranking.groups, key=lambda group: group.study.operator):
        groups = list(alike)
        used = {key for group in groups for key in _print_group(group, group.shown(top), console)}
        print_legend(console, groups, used)


def print_legend(console: Console, groups: Iterable[RankingGroup], used: set[str]) -> None:
    """Explains the heads and marks that were `used`."""
    meanings = columns.meanings_of_heads(groups) | columns.MARKS
    print_list(console, [f"{key}: {meaning}" for key, meaning in meanings.items() if key in used], "dim")
    console.print()


def print_title(group: RankingGroup, console: Console, title: str = "") -> None:
    study = group.study
    setup = [labels.device_label(group.device), labels.timing_label(study.timing)]
    _print_heading(console, title or f"{study.operator} {labels.problem_label(study)}", setup, group.device)


def print_verdict(group: RankingGroup, console: Console) -> None:
    if verdict := providers.verdict(group):
        print_line(console, verdict, "bold")


def print_line(console: Console, text: str, style: str = "") -> None:
    console.print(Text(labels.one_line(text), style=style, overflow="fold"))


def print_list(console: Console, items: Sequence[str], style: str = "") -> None:
    """Prints items separated by semicolons. It breaks a line within an item only if that is too wide."""
    lines: list[str] = []
    for item in items:
        if lines and cell_len(f"{lines[-1]}; {item}") <= console.width:
            lines[-1] += f"; {item}"
        else:
            lines.append(item)
    for line in lines:
        print_line(console, line, style)


def _print_heading(console: Console, title: str, setup: Sequence[str], device: DeviceId) -> None:
    print_line(console, title, style="bold cyan")
    print_list(console, setup, style="dim")
    if device.emulated:
        print_line(console, CPU_CAVEAT, style="yellow")


def _print_group(group: RankingGroup, rows: list[Row], console: Console) -> set[str]:
    """Prints a group's table and what goes under it. Returns the heads and marks that it used."""
    names, marks = columns.row_names(rows), [columns.marks_of(row) for row in rows]
    essential = [Column("#", names), Column("", marks, wordy=True), *columns.time_columns(rows)]
    essential += columns.provider_column([group], rows)
    optional = [columns.rate_columns(rows), columns.resource_columns(rows)]
    configs = ranked_configs(rows)
    styles = ["bold green" if row.rank == 1 else "yellow" if row.rank is None else None for row in rows]
    print_title(group, console)
    left_out = print_table(console, essential, styles, optional, configs.column)
    for line in configs.lines:
        print_line(console, line, "green" if group.winner else "")
    unseen = [column for column in left_out if column.cells[0] == "-"]
    if figures := [f"{column.head} {column.cells[0]}" for column in left_out if column not in unseen]:
        print_line(console, f"#{names[0]} has {', '.join(figures)}; a wider terminal shows every row's.")
    _print_reasons(rows, names, console)
    print_verdict(group, console)
    print_line(console, columns.tally(group))
    console.print()
    heads = (column.head for block in (essential, *optional) for column in block if column not in unseen)
    return {*"".join(marks), *heads}


def _print_reasons(rows: Sequence[Row], names: Sequence[str], console: Console) -> None:
    """Prints why rows have no rank, with each reason once."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, row in zip(names, rows, strict=True):
        if row.rank is None:
            alike[row.trial.status, labels.one_line(row.trial.reason, _LONGEST_REASON)].append(name)
    for (status, reason), named in alike.items():
        print_line(console, f"{', '.join(named)} {status}: {reason}", "yellow" if status == "edge" else "red")
