"""Ranked tables as GitHub's Markdown, for a pull request or a wiki."""

import re
from collections.abc import Iterable, Sequence

from cktune.core.params import spell
from cktune.core.records import CPU_CAVEAT
from cktune.reporting import labels, providers
from cktune.reporting.formats import columns
from cktune.reporting.formats.columns import Column
from cktune.reporting.group import RankingGroup
from cktune.reporting.ranking import Ranking
from cktune.reporting.rows import Row

_LONGEST_REASON = 300
# Words, figures and mild punctuation. An underscore is harmless only inside a word.
_PLAIN = re.compile(r"(?!.*(://|www\.))([^\W_]|(?<=[^\W_])_(?=[^\W_])|[ =,.:;()/%±+'-])*")


def ranking_markdown(ranking: Ranking, top: int | None) -> str:
    parts = [part for group in ranking.groups for part in _group(group, group.shown(top))]
    parts.append(text("; ".join(f"{head}: {meaning}" for head, meaning in columns.HEADS.items()) + "."))
    return paragraphs([*parts, *(f"Note: {text(note)}" for note in ranking.notes)])


def text(words: str) -> str:
    """Escapes text. Anything but plain words goes in a code span, where @mentions and URLs are not linked."""
    line = labels.one_line(words)
    if _PLAIN.fullmatch(line):
        return line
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


def _group(group: RankingGroup, rows: list[Row]) -> list[str]:
    study = group.study
    varying, shared = columns.split_parameters(group, rows)
    parts = [
        Column("rank", columns.row_names(rows)),
        *(Column(name, ["-" if v is None else spell(v) for v in values]) for name, values in varying.items()),
        *columns.speed_columns(rows),
        *columns.resource_columns(rows),
        Column("remarks", [_remarks(row) for row in rows], wordy=True),
    ]
    return [
        f"### {text(study.operator)} {text(labels.problem_label(study))}",
        f"On {text(labels.device_label(group.device))}; {text(labels.timing_label(study.timing))}.",
        f"**{CPU_CAVEAT}**" if group.device.emulated else "",
        table(parts) if rows else "",
        f"In every row: {text(str(shared))}" if shared else "",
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
