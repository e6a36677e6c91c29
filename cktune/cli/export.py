"""`cktune export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cktune.cli.console import say
from cktune.cli.report import OnlyOperator, OutputFile, Reference, ResultsFolder, deliver, warn_of
from cktune.core.errors import InputError


def export(
    operator: OnlyOperator = None,
    results: ResultsFolder = None,
    reference: Reference = False,
    provider: Annotated[str | None, typer.Option(help="Only this provider's configs.")] = None,
    cover: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only the N configs that best cover all sizes.")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the export here, with the code that was timed.")
    ] = None,
    form: Annotated[
        Literal["json", "cpp"] | None,
        typer.Option("--format", help="cpp: a header of CK's types.  [default: cpp for -o *.hpp, else json]"),
    ] = None,
    file: OutputFile = None,
) -> None:
    """Write the best config for each tuned size."""
    from cktune.api.export import export_best
    from cktune.api.report import read_ranking, results_folder
    from cktune.build.bundle import write_bundle
    from cktune.exporters.ck_header.select import cpp_header, cpp_provider
    from cktune.reporting.filter import ResultFilter
    from cktune.reporting.labels import count, one_line
    from cktune.store.best import dump_best

    form = form or ("cpp" if file and file.suffix.lower() in (".h", ".hpp") else "json")
    if bundle and form != "json":
        raise InputError("A bundle holds its export as JSON. Write the header with another command.")
    ranking = read_ranking(results_folder(results, reference), ResultFilter(operator))
    warn_of(ranking.notes)
    exported = export_best(ranking, cpp_provider(ranking, provider) if form == "cpp" else provider, cover)
    warn_of(exported.warnings)
    best = exported.best
    if bundle:
        objects = count(write_bundle(best, bundle), "code object")
        say(f"Wrote {count(len(best.entries), 'config')} and {objects} to {bundle}.")
    if file or not bundle:
        deliver(cpp_header(ranking, best, exported.faults) if form == "cpp" else dump_best(best), file)
    for cost in exported.costs:
        say(one_line(cost))
    if file:
        say(f"Wrote {count(len(best.entries), 'config')} to {file}.")
