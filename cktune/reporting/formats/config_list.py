"""The table of configs and their resources that `cktune list` shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console

from cktune.core.params import Config, Params, spell
from cktune.core.records import Resources
from cktune.reporting.formats.columns import Column, columns_of_resources
from cktune.reporting.formats.config_text import Listed, against_the_first
from cktune.reporting.formats.fitted_table import print_table
from cktune.reporting.formats.terminal import print_line

# Wider values, such as a provider's template arguments, appear only in exports.
_WIDEST = 12


@dataclass(frozen=True)
class ConfigRow:
    """One config in the list, with its resources or its compile error."""

    config: Config
    details: Params | None
    resources: Resources | None
    error: str


def print_config_list(rows: Sequence[ConfigRow], console: Console) -> None:
    """Prints the table. The first row is the baseline."""
    rows = [rows[0], *sorted(rows[1:], key=lambda row: tuple(row.config.values()))]
    wide = {
        name for row in rows for name, value in (row.details or {}).items() if len(spell(value)) > _WIDEST
    }
    facts = [
        {**row.config, **{k: v for k, v in (row.details or {}).items() if k not in wide}} for row in rows
    ]
    names = [str(number + 1) for number in range(len(rows))]
    configs = against_the_first([Listed("", Config(each)) for each in facts], names)
    columns = [Column("#", names), *columns_of_resources([row.resources for row in rows])]
    print_table(console, columns, [None] * len(rows), words=configs.column)
    for line in configs.lines:
        print_line(console, line)
    print_line(console, "#1 is the baseline; reg: registers; LDS and spill: bytes; occ: occupancy", "dim")
    if errors := [row.error for row in rows if row.error]:
        print_line(console, f"{len(errors)} did not compile: {errors[0]}")
