"""Draws a comparison in a terminal, or as Markdown for a pull request."""

from rich.console import Console

from cktune.reporting.compare.changes import Comparison
from cktune.reporting.compare.tables import summary_of, tables_of
from cktune.reporting.formats import markdown
from cktune.reporting.formats.columns import Column, short_heads
from cktune.reporting.formats.terminal import fits, print_columns, print_legend, print_line

_STYLES = {"slower": "red", "fails": "red", "missing": "red", "faster": "green", "unclear": "yellow"}


def print_comparison(comparison: Comparison, console: Console) -> None:
    for table in tables_of(comparison):
        print_line(console, table.title, "bold cyan")
        for line in table.context:
            print_line(console, line, "dim")
        key, blocks, heads = table.key, [table.columns], {}
        if not fits(console, key + table.columns):
            heads = short_heads(column.head for column in key)
            key = [Column(heads[column.head], column.cells) for column in key]
        if not fits(console, key + table.columns):
            blocks += [[column] for column in key]
            key = [Column("#", [str(number + 1) for number in range(len(table.verdicts))])]
        print_columns(console, key, blocks, [_STYLES.get(verdict) for verdict in table.verdicts])
        for line in table.remarks:
            print_line(console, line)
        print_legend(console, heads, set(heads.values()))
    print_line(console, summary_of(comparison), "bold red" if comparison.regressed else "bold")


def comparison_markdown(comparison: Comparison) -> str:
    parts = [f"**{summary_of(comparison)}**"]
    for table in tables_of(comparison):
        parts.append(f"### {markdown.text(table.title)}")
        parts += map(markdown.text, table.context)
        parts.append(markdown.table(table.key + table.columns))
        parts.append("\n".join(f"- {markdown.text(line)}" for line in table.remarks))
    return markdown.paragraphs(parts)
