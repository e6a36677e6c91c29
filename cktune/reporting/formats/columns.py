"""Builds the columns of a ranking group's table, for the terminal and for Markdown."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from cktune.core.params import Params, spell
from cktune.core.records import Resources
from cktune.reporting import labels
from cktune.reporting.group import RankingGroup
from cktune.reporting.rows import Row

Item = TypeVar("Item")

_WIDEST_SIZE_HEAD = 13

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


def meanings_of_heads(groups: Iterable[RankingGroup]) -> dict[str, str]:
    """Returns `HEADS`, saying so if the providers' gains are over different baselines."""
    counts = [(sum(row.is_baseline for row in group.rows), len(group.studies)) for group in groups]
    if any(1 < baselines < providers for baselines, providers in counts):
        return HEADS | {"gain": "speedup over its provider's baseline, or the fastest if that has none"}
    several = any(baselines > 1 for baselines, _ in counts)
    return HEADS | ({"gain": "speedup over its own provider's baseline"} if several else {})


def provider_column(groups: Iterable[RankingGroup], rows: Sequence[Row]) -> list[Column]:
    """Returns the column that names each row's provider, unless that goes without saying."""
    if all(study.provider == "native" for group in groups for study in group.studies):
        return []
    return [Column("provider", [row.study.provider for row in rows], wordy=True)]


def size_column(sizes: Sequence[Params]) -> tuple[Column, str]:
    """Returns a column of sizes, and the words for a title that say what it leaves out."""
    names = list(dict.fromkeys(name for size in sizes for name in size))
    varying = [name for name in names if len({size.get(name) for size in sizes}) > 1] or names[:1]
    cells = ["x".join(spell(size.get(name, "-")) for name in varying) for size in sizes]
    shared = Params({name: sizes[0][name] for name in names if name not in varying})
    head = " x ".join(varying)
    if len(varying) > 1 and len(head) > max(_WIDEST_SIZE_HEAD, *map(len, cells)):
        return Column("size", cells), f"{shared} (a size is {head})".strip()
    return Column(head, cells), str(shared)


def time_columns(rows: Sequence[Row]) -> list[Column]:
    return _nonempty_columns(
        rows,
        {
            "µs": lambda row: labels.microseconds(row.time_us),
            "±": lambda row: labels.margin(row.shown),
            "gain": lambda row: labels.times(row.speedup),
        },
    )


def rate_columns(rows: Sequence[Row]) -> list[Column]:
    return _nonempty_columns(
        rows,
        {
            "GB/s": lambda row: labels.figure(row.gbps),
            "copy": lambda row: labels.percent(row.copy_share),
            "TFLOP/s": lambda row: labels.figure(row.tflops),
        },
    )


def resource_columns(rows: Sequence[Row]) -> list[Column]:
    return columns_of_resources([row.trial.resources for row in rows])


def columns_of_resources(resources: Sequence[Resources | None]) -> list[Column]:
    return _nonempty_columns(
        resources,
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
    if ties := sum(row.tied for row in group.counted):
        text += f"; {ties} tied with the winner"
    if noisy := sum(row.noisy for row in group.counted):
        text += f"; {noisy} too noisy to judge"
    statuses = Counter(row.trial.status for row in group.counted if row.trial.status != "ok")
    if edge := statuses.pop("edge", 0):
        text += f"; {edge} wrong on edge inputs"
    text += f"; {statuses.total() or ('no other' if edge else 'none')} failed"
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
