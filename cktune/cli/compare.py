"""`cktune compare`."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from cktune.cli.console import warn_of
from cktune.cli.output_file import console_for, deliver, format_of
from cktune.cli.result_options import BY_SUFFIX, OutputFile
from cktune.core.errors import InputError


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="Results, an export or a bundle.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="Results, an export or a bundle.")],
    threshold: Annotated[str, typer.Option(metavar="PERCENT", help="A smaller change is no change.")] = "3%",
    per_config: Annotated[
        bool, typer.Option("--per-config", help="Also compare each config with itself, with its registers.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Also exit 1 if anything is unclear.")] = False,
    form: Annotated[Literal["table", "md"] | None, typer.Option("--format", help=BY_SUFFIX)] = None,
    file: OutputFile = None,
) -> None:
    """Show what got faster or slower; exit 1 on a regression.

    A config that now fails, and a size that NEW lacks, count as regressions.
    """
    from cktune.api.compare import compare_results
    from cktune.reporting.compare.output import comparison_markdown, print_comparison

    comparison, notes = compare_results(old, new, _fraction(threshold), per_config)
    warn_of(notes)
    if (form or format_of(file, ["md"])) == "md":
        deliver(comparison_markdown(comparison), file)
    else:
        with console_for(file) as console:
            print_comparison(comparison, console)
    if comparison.regressed or (strict and comparison.unclear):
        raise typer.Exit(1)


def _fraction(threshold: str) -> float:
    if not (match := re.fullmatch(r"(\d{1,4}(?:\.\d*)?|\.\d+) ?(%?)", threshold.strip())):
        raise InputError(f"Cannot read the threshold {threshold!r}. Give a percentage, such as 3%.")
    percent = float(match[1])
    if 0 < percent < 1 and not match[2]:
        raise InputError(f"The threshold {threshold} is ambiguous. Write {percent:g}% or {percent * 100:g}%.")
    return percent / 100
