"""Ranked tables for a terminal. They fit its width, and colour adds nothing that the text lacks."""

from collections.abc import Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cktune.reporting import columns, labels
from cktune.reporting.columns import Column
from cktune.reporting.contest import Contest
from cktune.reporting.ranking import Ranking
from cktune.reporting.rows import Row

_LONGEST_REASON = 300
_HEADS = {
    "±": "95% interval",
    "gain": "speedup over the baseline",
    "copy": "share of the measured copy bandwidth",
    "occ": "occupancy",
}


def print_ranking(ranking: Ranking, console: Console, top: int | None) -> None:
    """The best `top` configs of each contest, or every config. The caller shows `ranking.notes`."""
    for _, group in groupby(ranking.contests, key=lambda contest: contest.study.operator):
        contests = list(group)
        # The heads are chosen once an operator, so that one legend serves all of its tables.
        names = (name for contest in contests for study in contest.studies for name in study.baseline)
        shown = [contest.shown(top) for contest in contests]
        others = (name for rows in shown for row in rows for name in row.trial.config)
        heads = columns.short_heads(dict.fromkeys(["provider", *names, *others]))
        used: set[str] = set()
        for contest, rows in zip(contests, shown, strict=True):
            used |= _print_contest(contest, rows, heads, console)
        meanings = {head: name for name, head in heads.items() if head != name} | _HEADS | columns.MARKS
        legend = [f"{key}: {meaning}" for key, meaning in meanings.items() if key in used]
        print_list(console, legend, style="dim")
        console.print()


def print_title(contest: Contest, console: Console) -> None:
    study = contest.study
    print_line(console, f"{study.operator} {labels.problem_label(study)}", style="bold cyan")
    print_list(console, [labels.device_label(contest.device), labels.timing_label(study.timing)], style="dim")
    if contest.device.emulated:
        print_line(console, labels.CPU_CAVEAT, style="yellow")


def print_line(console: Console, text: str, style: str = "") -> None:
    console.print(Text(labels.one_line(text), style=style, overflow="fold"))


def print_list(console: Console, items: Sequence[str], style: str = "") -> None:
    """Breaks lines between items, never within one that fits."""
    lines: list[str] = []
    for item in items:
        if lines and cell_len(f"{lines[-1]}; {item}") <= console.width:
            lines[-1] += f"; {item}"
        else:
            lines.append(item)
    for line in lines:
        print_line(console, line, style)


def _print_contest(contest: Contest, rows: list[Row], heads: dict[str, str], console: Console) -> set[str]:
    """Returns the heads and marks that it used."""
    varying, shared = columns.split_parameters(contest, rows)
    names, marks = columns.row_names(rows), [columns.marks_of(row) for row in rows]
    key = [Column("#", names), Column("", marks)]
    # A parameter may go to any table; the times stay together, and so do the resources.
    blocks = [[Column(heads[name], [*map(columns.parameter_cell, cells)])] for name, cells in varying.items()]
    blocks += [columns.speed_columns(rows), columns.resource_columns(rows)]
    print_title(contest, console)
    if rows:
        for part in _pack(blocks, console.width - _width(key)):
            console.print(_table(key + part, rows, console.width))
    if shared:
        print_line(console, f"In every row: {shared}")
    for name, row in zip(names, rows, strict=True):
        if row.rank is None:
            reason = labels.one_line(row.trial.reason, _LONGEST_REASON)
            print_line(
                console, f"{name} {row.trial.status}: {reason}", "yellow" if row.measurement else "red"
            )
    print_line(console, columns.tally(contest))
    console.print()
    return {column.head for block in blocks for column in block} | set("".join(marks))


def _pack(blocks: list[list[Column]], room: int) -> list[list[Column]]:
    """Columns that do not fit beside the others continue in a table below."""
    parts: list[list[Column]] = [[]]
    for block in blocks:
        if parts[-1] and _width(parts[-1] + block) > room:
            parts.append([])
        parts[-1] += block
    return parts


def _width(part: Sequence[Column]) -> int:
    return sum(max(map(cell_len, [column.head, *column.cells])) + 1 for column in part)


def _table(part: Sequence[Column], rows: Sequence[Row], width: int) -> Table:
    gap = 2 if _width(part) + len(part) <= width else 1
    table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="bold")
    for column in part:
        table.add_column(Text(column.head), justify="right" if column.head else "left", overflow="fold")
    for index, row in enumerate(rows):
        style = "bold green" if row.rank == 1 else "yellow" if row.rank is None else None
        table.add_row(*(Text(column.cells[index]) for column in part), style=style)
    return table
