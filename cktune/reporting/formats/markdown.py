"""Ranked tables as GitHub's Markdown, for a pull request or a wiki."""

import re
from collections.abc import Iterable, Sequence

from cktune.core.records import CPU_CAVEAT
from cktune.reporting import labels, providers
from cktune.reporting.formats import columns
from cktune.reporting.formats.columns import Column
from cktune.reporting.formats.config_text import ranked_configs
from cktune.reporting.formats.model_table import model_table
from cktune.reporting.group import RankingGroup
from cktune.reporting.model_summary import ModelSummary
from cktune.reporting.ranking import Ranking
from cktune.reporting.rows import Row

_LONGEST_REASON = 300
# Words, figures and mild punctuation. An underscore is harmless only inside a word.
_PLAIN = re.compile(r"(?!.*(://|www\.))([^\W_]|(?<=[^\W_])_(?=[^\W_])|[ =,.:;()/%±+'-])*")


def ranking_markdown(ranking: Ranking, top: int | None) -> str:
    parts = [part for summary in ranking.models for part in _model(summary)]
    parts += [part for group in ranking.groups for part in _group(group, group.shown(top))]
    meanings = columns.meanings_of_heads(ranking.groups)
    parts.append(text("; ".join(f"{head}: {meaning}" for head, meaning in meanings.items()) + "."))
    return paragraphs([*parts, *(f"Note: {text(note)}" for note in ranking.notes)])


def text(words: str) -> str:
    """Escapes text. Anything but plain words goes in a code span, where @mentions and URLs are not linked."""
    line = labels.one_line(words)
    return line if _PLAIN.fullmatch(line) else _code(line)


def _code(line: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}"


def table(parts: Sequence[Column]) -> str:
    heads, *rows = (
        [text(cell).replace("|", "\\|") for cell in row]
        for row in zip(*([column.head, *column.cells] for column in parts), strict=True)
    )
    rule = ["---" if column.wordy else "--:" for column in parts]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, rule, *rows))


def paragraphs(parts: Iterable[str]) -> str:
    """Joins the non-empty parts with blank lines."""
    return "\n\n".join(filter(None, parts)) + "\n"


def _model(summary: ModelSummary) -> list[str]:
    laid_out = model_table(summary)
    steps = (
        f"- {text(step.reason)}" + (f": {_code(labels.one_line(step.command))}" if step.command else ".")
        for step in summary.steps
    )
    return [
        f"## {text(laid_out.title)}",
        f"On {text('; '.join(laid_out.setup))}.",
        f"**{CPU_CAVEAT}**" if summary.device.emulated else "",
        table(laid_out.columns),
        *map(text, laid_out.notes),
        "**Next**",
        "\n".join(steps),
    ]


def _group(group: RankingGroup, rows: list[Row]) -> list[str]:
    study = group.study
    configs = ranked_configs(rows)
    parts = [
        Column("rank", columns.row_names(rows)),
        *columns.time_columns(rows),
        *columns.provider_column([group], rows),
        configs.column,
        *columns.rate_columns(rows),
        *columns.resource_columns(rows),
        Column("remarks", [_remarks(row) for row in rows], wordy=True),
    ]
    return [
        f"### {text(study.operator)} {text(labels.problem_label(study))}",
        f"On {text(labels.device_label(group.device))}; {text(labels.timing_label(study.timing))}.",
        f"**{CPU_CAVEAT}**" if group.device.emulated else "",
        table(parts) if rows else "",
        *map(text, configs.lines),
        text(providers.verdict(group)),
        text(columns.tally(group)),
    ]


def _remarks(row: Row) -> str:
    remarks = [columns.MARKS[mark] for mark in columns.marks_of(row)]
    if row.rank is None:
        remarks.append(f"{row.trial.status}: {labels.one_line(row.trial.reason, _LONGEST_REASON)}")
    elif row.withheld:
        remarks.append(row.reason)
    return "; ".join(remarks)
