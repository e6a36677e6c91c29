"""Draws a comparison in a terminal, or as Markdown for a pull request."""

from rich.console import Console

from cktune.reporting.compare.changes import Comparison
from cktune.reporting.compare.outcome import summary_of
from cktune.reporting.compare.tables import tables_of
from cktune.reporting.formats import markdown
from cktune.reporting.formats.fitted_table import print_table
from cktune.reporting.formats.terminal import print_line

_STYLES = {"slower": "red", "fails": "red", "missing": "red", "faster": "green", "unclear": "yellow"}


def print_comparison(comparison: Comparison, console: Console) -> None:
    for table in tables_of(comparison):
        print_line(console, table.title, "bold cyan")
        for line in table.context:
            print_line(console, line, "dim")
        styles = [_STYLES.get(verdict) for verdict in table.verdicts]
        print_table(console, table.columns, styles, words=table.words)
        for line in table.remarks:
            print_line(console, line)
        console.print()
    style = "bold red" if comparison.regressed else "bold yellow" if comparison.unclear else "bold"
    print_line(console, summary_of(comparison), style)


def comparison_markdown(comparison: Comparison) -> str:
    parts = [f"**{summary_of(comparison)}**"]
    for table in tables_of(comparison):
        parts.append(f"### {markdown.text(table.title)}")
        parts += map(markdown.text, table.context)
        parts.append(markdown.table([c for c in (*table.columns, table.words) if any(c.cells)]))
        parts.append("\n".join(f"- {markdown.text(line)}" for line in table.remarks))
    return markdown.paragraphs(parts)
