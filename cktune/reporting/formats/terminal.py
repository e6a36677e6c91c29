"""Prints ranked tables that fit the terminal's width. They lose no information without colour."""

from collections.abc import Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cktune.core.records import CPU_CAVEAT
from cktune.reporting import labels, providers
from cktune.reporting.formats import columns
from cktune.reporting.formats.columns import Column
from cktune.reporting.group import RankingGroup
from cktune.reporting.ranking import Ranking
from cktune.reporting.rows import Row

_LONGEST_REASON = 300


def print_ranking(ranking: Ranking, console: Console, top: int | None) -> None:
    """Prints the best `top` configs of each group, or all for None. The caller prints `ranking.notes`."""
    for _, alike in groupby(ranking.groups, key=lambda group: group.study.operator):
        groups = list(alike)
        # The headings are chosen once per operator, so that one legend serves all of its tables.
        names = (name for group in groups for study in group.studies for name in study.baseline)
        shown = [group.shown(top) for group in groups]
        others = (name for rows in shown for row in rows for name in row.trial.config)
        heads = columns.short_heads(dict.fromkeys(["provider", *names, *others]))
        used: set[str] = set()
        for group, rows in zip(groups, shown, strict=True):
            used |= _print_group(group, rows, heads, console)
        print_legend(console, heads, used)


def print_legend(console: Console, heads: dict[str, str], used: set[str]) -> None:
    meanings = {head: name for name, head in heads.items() if head != name} | columns.HEADS | columns.MARKS
    print_list(console, [f"{key}: {meaning}" for key, meaning in meanings.items() if key in used], "dim")
    console.print()


def print_title(group: RankingGroup, console: Console, title: str = "") -> None:
    study = group.study
    print_line(console, title or f"{study.operator} {labels.problem_label(study)}", style="bold cyan")
    print_list(console, [labels.device_label(group.device), labels.timing_label(study.timing)], style="dim")
    if group.device.emulated:
        print_line(console, CPU_CAVEAT, style="yellow")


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


def fits(console: Console, parts: Sequence[Column]) -> bool:
    """Returns whether the columns fit side by side in the console's width."""
    return _width(parts) <= console.width


def print_columns(
    console: Console, key: list[Column], blocks: list[list[Column]], styles: Sequence[str | None]
) -> set[str]:
    """Prints a table with a row for each of `styles`. Returns the headings and marks that need a legend."""
    if not styles:
        return set()
    marks = {mark for column in key if not column.head for cell in column.cells for mark in cell}
    key = [column for column in key if any(column.cells)]
    for part in _pack(blocks, console.width - _width(key)):
        console.print(_table(key + part, styles, console.width))
    return marks | {column.head for block in blocks for column in block}


def _print_group(group: RankingGroup, rows: list[Row], heads: dict[str, str], console: Console) -> set[str]:
    varying, shared = columns.split_parameters(group, rows)
    names = columns.row_names(rows)
    key = [Column("#", names), Column("", [columns.marks_of(row) for row in rows], wordy=True)]
    blocks = columns.parameter_columns(varying, heads)
    blocks += [columns.speed_columns(rows), columns.resource_columns(rows)]
    styles = ["bold green" if row.rank == 1 else "yellow" if row.rank is None else None for row in rows]
    print_title(group, console)
    used = print_columns(console, key, blocks, styles)
    if shared:
        print_line(console, f"In every row: {shared}")
    for name, row in zip(names, rows, strict=True):
        if row.rank is None:
            reason = labels.one_line(row.trial.reason, _LONGEST_REASON)
            print_line(
                console, f"{name} {row.trial.status}: {reason}", "yellow" if row.measurement else "red"
            )
    print_verdict(group, console)
    print_line(console, columns.tally(group))
    console.print()
    return used


def _pack(blocks: list[list[Column]], room: int) -> list[list[Column]]:
    """Splits the blocks into tables at most `room` wide. Columns that do not fit go in the next table."""
    parts: list[list[Column]] = [[]]
    for block in blocks:
        if parts[-1] and _width(parts[-1] + block) > room:
            parts.append([])
        parts[-1] += block
    return parts


def _width(part: Sequence[Column]) -> int:
    return sum(max(map(cell_len, [column.head, *column.cells])) + 1 for column in part)


def _table(part: Sequence[Column], styles: Sequence[str | None], width: int) -> Table:
    gap = 2 if _width(part) + len(part) <= width else 1
    # With widths given and the gaps within the cells, rich neither measures nor pads: over twice as fast.
    table = Table(box=None, padding=0, header_style="bold")
    cells = [_aligned(column, gap if index else 0) for index, column in enumerate(part)]
    for head, *_ in cells:
        table.add_column(Text(head), width=cell_len(head), no_wrap=True)
    for index, style in enumerate(styles, start=1):
        table.add_row(*(Text(column[index]) for column in cells), style=style)
    return table


def _aligned(column: Column, gap: int) -> list[str]:
    texts = [labels.one_line(text) for text in (column.head, *column.cells)]
    width = max(map(cell_len, texts))
    fills = (" " * (width - cell_len(text)) for text in texts)
    return [
        " " * gap + (t + fill if column.wordy else fill + t) for t, fill in zip(texts, fills, strict=True)
    ]
