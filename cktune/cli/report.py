"""`cktune report`, and the options and output that `export` and `compare` share with it."""

import io
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cktune.cli.console import output, warn
from cktune.core.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

_DEFAULT_TOP = 5
_MOST_TABLES = 40
_FILE_COLUMNS = 110

BY_SUFFIX = "[default: as the file of -o is named, else table]"

OnlyOperator = Annotated[
    str | None, typer.Argument(metavar="[OP]", help="Only this operator, or its FILE.py.")
]
OnlySizes = Annotated[
    list[str] | None,
    typer.Option("--sizes", metavar="S...", help="Only these sizes: 4096x8192, 1..128x8k, m=64 or FILE.csv."),
]
OnlyDtype = Annotated[str | None, typer.Option("--dtype", help="Only this dtype.")]
OnlyDevice = Annotated[
    str | None, typer.Option("--device", help="Only this device: a kind, architecture or label.")
]
ResultsFolder = Annotated[
    Path | None, typer.Option("--results", metavar="DIR", help="The folder of logs.  [default: results]")
]
Reference = Annotated[bool, typer.Option("--reference", help="Read the GPU results that ship with cktune.")]
OutputFile = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write here, not to standard output.")
]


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
    from cktune.reporting.filter import ResultFilter
    from cktune.reporting.formats import FORMATS
    from cktune.reporting.formats.overview import print_explanations, print_overview
    from cktune.reporting.formats.terminal import print_models, print_ranking
    from cktune.store.reader import collector_paused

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
                    print_overview(ranking, console)
        # Free it before the garbage collector is back on, which would otherwise walk all of it.
        del ranking


def format_of(file: Path | None, formats: Container[str]) -> str:
    """Returns the format that the file's suffix names, for a command that was given no --format."""
    suffix = file.suffix.lower().removeprefix(".") if file else ""
    return suffix if suffix in formats else "table"


def warn_of(notes: Iterable[str]) -> None:
    from cktune.reporting.labels import one_line

    for note in notes:
        warn(one_line(note))


def deliver(text: str, file: Path | None) -> None:
    from cktune.store.files import write_atomically

    if file is None:
        typer.echo(text.encode(), nl=False)
    else:
        write_atomically(file, text)


@contextmanager
def console_for(file: Path | None) -> Iterator["Console"]:
    from rich.console import Console

    if file is None:
        yield output()
        return
    buffer = io.StringIO()
    yield Console(file=buffer, width=_FILE_COLUMNS, color_system=None)
    deliver(buffer.getvalue(), file)
