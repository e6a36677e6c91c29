"""Draws a comparison in a terminal, or as Markdown for a pull request."""

from rich.console import Console

from cktune.reporting.compare.changes import Comparison
from cktune.reporting.compare.tables import sheets_of, summary_of
from cktune.reporting.formats import markdown
from cktune.reporting.formats.columns import Column, short_heads
from cktune.reporting.formats.terminal import fits, print_columns, print_legend, print_line

_STYLES = {"slower": "red", "fails": "red", "missing": "red", "faster": "green", "unclear": "yellow"}


def print_comparison(comparison: Comparison, console: Console) -> None:
    for sheet in sheets_of(comparison):
        print_line(console, sheet.title, "bold cyan")
        for line in sheet.context:
            print_line(console, line, "dim")
        key, blocks, heads = sheet.key, [sheet.columns], {}
        if not fits(console, key + sheet.columns):
            heads = short_heads(column.head for column in key)
            key = [Column(heads[column.head], column.cells) for column in key]
        if not fits(console, key + sheet.columns):
            blocks += [[column] for column in key]
            key = [Column("#", [str(number + 1) for number in range(len(sheet.verdicts))])]
        print_columns(console, key, blocks, [_STYLES.get(verdict) for verdict in sheet.verdicts])
        for line in sheet.remarks:
            print_line(console, line)
        print_legend(console, heads, set(heads.values()))
    print_line(console, summary_of(comparison), "bold red" if comparison.regressed else "bold")


def comparison_markdown(comparison: Comparison) -> str:
    parts = [f"**{summary_of(comparison)}**"]
    for sheet in sheets_of(comparison):
        parts.append(f"### {markdown.text(sheet.title)}")
        parts += map(markdown.text, sheet.context)
        parts.append(markdown.table(sheet.key + sheet.columns))
        parts.append("\n".join(f"- {markdown.text(line)}" for line in sheet.remarks))
    return markdown.paragraphs(parts)
