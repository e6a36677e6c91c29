"""Builds the columns of a ranking group's table, for the terminal and for Markdown."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from cktune.core.params import Params, Value, spell
from cktune.reporting import labels
from cktune.reporting.group import RankingGroup
from cktune.reporting.rows import Row

Item = TypeVar("Item")

MARKS = {
    "=": "tied with the winner",
    "?": "too noisy to judge",
    "b": "baseline",
    "~": "not raced",
    "!": "disturbed, run again",
}
HEADS = {
    "±": "95% interval",
    "gain": "speedup over the baseline",
    "copy": "share of the measured copy bandwidth",
    "occ": "occupancy",
}


class Column(NamedTuple):
    head: str
    cells: list[str]
    wordy: bool = False
    """True for a column of words, which is aligned left. Figures are aligned right."""


def row_names(rows: Sequence[Row]) -> list[str]:
    """Returns each row's label: its rank, or e1, e2... for `edge` rows and f1, f2... for failures."""
    seen: Counter[str] = Counter()
    names = []
    for row in rows:
        kind = "e" if row.measurement else "f"
        seen[kind] += row.rank is None
        names.append(str(row.rank or f"{kind}{seen[kind]}"))
    return names


def marks_of(row: Row) -> str:
    """Returns the symbols of `MARKS` that apply to `row`."""
    unraced = row.measurement is not None and row.stage != "raced"
    holds = (row.tied, row.noisy, row.is_baseline, unraced, row.disturbed)
    return "".join(mark for mark, held in zip(MARKS, holds, strict=True) if held)


def split_parameters(
    group: RankingGroup, rows: Sequence[Row]
) -> tuple[dict[str, list[Value | None]], Params]:
    """Returns the parameters that differ among `rows`, with each row's value, and those that all share."""
    names = dict.fromkeys(name for row in rows for name in row.trial.config)
    values = {name: [row.trial.config.get(name) for row in rows] for name in names}
    if len(group.studies) > 1:
        values = {"provider": [row.study.provider for row in rows], **values}
    varying = {name: column for name, column in values.items() if len(set(column)) > 1}
    return varying, Params({k: v[0] for k, v in values.items() if k not in varying and v[0] is not None})


def parameter_columns(varying: dict[str, list[Value | None]], heads: dict[str, str]) -> list[list[Column]]:
    """Returns a column for each parameter, each in its own block so that a table may break between them."""
    return [[Column(heads[name], [*map(_parameter_cell, values)])] for name, values in varying.items()]


def _parameter_cell(value: Value | None) -> str:
    if isinstance(value, bool):
        return "y" if value else "n"
    return "-" if value is None else labels.one_line(spell(value), limit=40)


def short_heads(names: Iterable[str]) -> dict[str, str]:
    """Returns a short heading for each name: `thread_per_block_n` gives `tpbn`. Duplicates are numbered."""
    heads: dict[str, str] = {}
    for name in names:
        words = re.findall(r"[^\W\d_]+|\d+", name) or ["p"]
        stem = words[0][:7] if len(words) == 1 else "".join(w if w.isdigit() else w[0] for w in words)[:6]
        # Keep a name that would lose only a letter or two: the short form would look like a typo.
        stem = name if len(name) <= len(stem) + 2 and name.isalpha() else stem
        head, number = stem, 1
        while head in (*heads.values(), *HEADS, *MARKS, "reg", "spill"):
            number += 1
            head = f"{stem}{number}"
        heads[name] = head
    return heads


def speed_columns(rows: Sequence[Row]) -> list[Column]:
    return _nonempty_columns(
        rows,
        {
            "µs": lambda row: labels.microseconds(row.time_us),
            "±": lambda row: labels.margin(row.shown),
            "gain": lambda row: labels.times(row.speedup),
            "GB/s": lambda row: labels.figure(row.gbps),
            "copy": lambda row: labels.percent(row.copy_share),
            "TFLOP/s": lambda row: labels.figure(row.tflops),
        },
    )


def resource_columns(rows: Sequence[Row]) -> list[Column]:
    return _nonempty_columns(
        [row.trial.resources for row in rows],
        {
            "reg": lambda used: str(used.registers) if used else "-",
            "LDS": lambda used: _bytes(used.lds_bytes) if used else "-",
            "spill": lambda used: _bytes(used.spill_bytes) if used else "-",
            "occ": lambda used: labels.percent(used.occupancy) if used else "-",
        },
    )


def tally(group: RankingGroup) -> str:
    """Returns a summary of how many configs were tried, and how many tied, were too noisy or failed."""
    parts = []
    for study in group.studies:
        tried, total = group.searched(study)
        provider = f"{study.provider} " if len(group.studies) > 1 else ""
        parts.append(f"{tried} of {labels.count(total, provider + 'config')}")
    text = f"Tried {' and '.join(parts)}"
    if ties := sum(row.tied for row in group.ranked):
        text += f"; {ties} tied with the winner"
    if noisy := sum(row.noisy for row in group.ranked):
        text += f"; {noisy} too noisy to judge"
    if group.edge:
        text += f"; {len(group.edge)} wrong on edge inputs"
    statuses = Counter(row.trial.status for row in group.failed)
    text += f"; {len(group.failed) or 'none'} failed"
    if statuses:
        text += f" ({', '.join(f'{number} {status}' for status, number in statuses.items())})"
    if not group.winner:
        usable = any(row.trial.known_fault for row in group.edge)
        verdict = (
            "None is ranked, as all have their provider's known fault" if usable else "No config is valid"
        )
        return f"{text}. {verdict}."
    if withheld := sum(row.withheld for row in group.ranked):
        return (
            f"{text}. The race ran slower than screening, so the winner is in doubt, and no time is shown "
            f"for {labels.count(withheld, 'config')} that screening timed below it. Run again."
        )
    if any((row.time_us or 0) < (group.winner.time_us or 0) for row in group.ranked):
        return f"{text}. Some screening times are below the winner's, but the race decides."
    return f"{text}."


def _bytes(number: int) -> str:
    return str(number) if number < 1000 else f"{number / 1024:.0f}K"


def _nonempty_columns(items: Sequence[Item], cells: dict[str, Callable[[Item], str]]) -> list[Column]:
    """Builds a column with each function of `cells`, and drops those that hold only dashes."""
    columns = [Column(head, [cell(item) for item in items]) for head, cell in cells.items()]
    return [column for column in columns if set(column.cells) - {"-"}]
