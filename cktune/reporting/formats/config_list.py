"""The table of configs and their resources that `cktune list` shows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Console

from cktune.core.params import Config, Params, spell
from cktune.core.records import Resources
from cktune.reporting.formats.columns import HEADS, MARKS
from cktune.reporting.formats.terminal import print_line, print_list

_RESOURCES = ("regs", "LDS", "spill", "occ")
# Wider values, such as a provider's template arguments, appear only in exports.
_WIDEST_DETAIL = 12


@dataclass(frozen=True)
class ConfigRow:
    """One config in the list, with its resources or its compile error."""

    config: Config
    details: Params | None
    resources: Resources | None
    error: str


def print_config_list(config_rows: Sequence[ConfigRow], console: Console) -> None:
    """Prints the table. The first row is the baseline. Parameters that all rows share are listed below."""
    config_rows = [
        config_rows[0],
        *sorted(config_rows[1:], key=lambda config_row: tuple(config_row.config.values())),
    ]
    facts = [{**config_row.config, **(config_row.details or {})} for config_row in config_rows]
    cells = {name: [spell(row.get(name, "")) for row in facts] for name in facts[0]}
    cells = {name: column for name, column in cells.items() if max(map(len, column)) <= _WIDEST_DETAIL}
    varying = [name for name, column in cells.items() if len(set(column)) > 1]
    heads = short_heads(varying)
    short = {"true": "y", "false": "n"}
    rows = [
        ["", *heads.values(), *_RESOURCES],
        *(
            [
                "" if i else "*",
                *(short.get(cells[name][i], cells[name][i]) for name in heads),
                *_resources(config_row),
            ]
            for i, config_row in enumerate(config_rows)
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        line = " ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        print_line(console, line, style="" if number else "bold")
    legend = ["*: baseline", *(f"{head}: {name}" for name, head in heads.items() if head != name)]
    shared = [f"{name}={column[0]}" for name, column in cells.items() if name not in varying]
    print_list(console, [*legend, "LDS and spill: bytes", "occ: occupancy", *shared], style="dim")
    if errors := [config_row.error for config_row in config_rows if config_row.error]:
        print_line(console, f"{len(errors)} did not compile: {errors[0]}")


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


def _resources(config_row: ConfigRow) -> list[str]:
    used = config_row.resources
    if used is None:
        return ["-"] * len(_RESOURCES)
    return [str(used.registers), str(used.lds_bytes), str(used.spill_bytes), f"{used.occupancy:.0%}"]
