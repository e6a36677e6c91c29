"""`cktune report`."""

from typing import Annotated, Literal

import typer

from cktune.cli.console import warn_of
from cktune.cli.output_file import console_for, deliver, format_of
from cktune.cli.result_options import (
    BY_SUFFIX,
    OnlyDevice,
    OnlyDtype,
    OnlyOperator,
    OnlySizes,
    OutputFile,
    Reference,
    ResultsFolder,
)
from cktune.core.errors import InputError

_DEFAULT_TOP = 5
_MOST_TABLES = 40


def report(
    operator: OnlyOperator = None,
    results: ResultsFolder = None,
    reference: Reference = False,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Configs for each size.  [default: 5]")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every config, failures included.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each winner wins.")] = False,
    sizes: OnlySizes = None,
    dtype: OnlyDtype = None,
    device: OnlyDevice = None,
    form: Annotated[
        Literal["table", "csv", "json", "md", "html"] | None, typer.Option("--format", help=BY_SUFFIX)
    ] = None,
    file: OutputFile = None,
) -> None:
    """Rank the configs that have been tried, after a summary of each tuned model."""
    from cktune.api.report import read_ranking, results_folder
    from cktune.core.collector import collector_paused
    from cktune.reporting.filter import ResultFilter
    from cktune.reporting.formats import FORMATS
    from cktune.reporting.formats.overview import print_explanations, print_overview
    from cktune.reporting.formats.terminal import print_models, print_ranking

    kind = form or format_of(file, FORMATS)
    if everything and top:
        raise InputError("--all and --top each say how many configs to show. Give one of them.")
    if explain and kind not in ("table", "html"):
        raise InputError(f"--explain has no {kind} form. Use --format table or html.")
    folder, selection = results_folder(results, reference), ResultFilter(operator, sizes or (), dtype, device)
    shown = None if everything else top or _DEFAULT_TOP
    with collector_paused():
        ranking = read_ranking(folder, selection)
        warn_of(ranking.notes)
        if kind != "table":
            deliver(FORMATS[kind](ranking, shown), file)
        else:
            with console_for(file) as console:
                print_models(ranking, console)
                if explain:
                    print_explanations(ranking, console)
                elif everything or top or len(ranking.groups) <= _MOST_TABLES:
                    print_ranking(ranking, console, shown)
                else:
                    print_overview(ranking, console, f"add --top {_DEFAULT_TOP}")
        # Free it before the garbage collector is back on, which would otherwise walk all of it.
        del ranking
