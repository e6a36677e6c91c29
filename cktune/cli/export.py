"""`cktune export`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cktune.cli.console import note, say, warn_of
from cktune.cli.output_file import deliver, format_of
from cktune.cli.result_options import OnlyDevice, OnlyDtype, OnlyOperator, OnlySizes, Reference, ResultsFolder
from cktune.core.errors import InputError

if TYPE_CHECKING:
    from cktune.exporters.output import Folder


def export(
    operator: OnlyOperator = None,
    results: ResultsFolder = None,
    reference: Reference = False,
    provider: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Only these providers' configs.")
    ] = None,
    sizes: OnlySizes = None,
    dtype: OnlyDtype = None,
    device: OnlyDevice = None,
    cover: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only the N configs that best cover all sizes.")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the export here, with the code that was timed.")
    ] = None,
    form: Annotated[
        Literal["json", "csv", "cpp", "vllm", "sglang"] | None,
        typer.Option(
            "--format",
            help="cpp: a header of CK's types. vllm, sglang: a folder of that server's files.  "
            "[default: as the file of -o is named, else json]",
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="PATH", help="Write here, not to standard output."),
    ] = None,
) -> None:
    """Write the best config for each tuned size."""
    from cktune.api.export import export_best, for_bundle
    from cktune.api.report import read_ranking, results_folder
    from cktune.api.spelling import providers_as_logged
    from cktune.build.bundle import write_bundle
    from cktune.exporters.formats import EXPORTERS
    from cktune.reporting.filter import ResultFilter
    from cktune.reporting.labels import count
    from cktune.store.files import expand_user

    name = form or format_of(file, EXPORTERS, "json")
    exporter = EXPORTERS[name]
    if bundle and name != "json":
        raise InputError(f"A bundle holds its export as JSON. Write the {name} format with another command.")
    if exporter.is_folder and (cover or file is None or expand_user(file).is_file()):
        raise InputError(f"--format {name} writes a folder. Name one with -o, and leave out --cover.")
    ranking = read_ranking(results_folder(results, reference), ResultFilter(operator))
    warn_of(ranking.notes)
    chosen = exporter.choose_provider(ranking, providers_as_logged(provider, ranking.studies))
    exported = export_best(ranking, chosen, cover, ResultFilter(operator, sizes or (), dtype, device))
    output = exporter.write(exported)
    warn_of(exported.warnings)
    if bundle:
        bundled = for_bundle(exported.best)
        objects = count(write_bundle(bundled, bundle), "code object")
        say(f"Wrote {count(len(bundled.entries), 'config')} and {objects} to {bundle}.")
    if isinstance(output, str):
        if file or not bundle:
            deliver(output, file)
        closing = [f"Wrote {count(len(exported.best.entries), 'config')} to {file}."] if file else []
    else:
        assert file
        closing = _write_folder(output, file)
    for line in [*exported.notes, *closing]:
        note(line)


def _write_folder(folder: "Folder", path: Path) -> list[str]:
    """Writes the files under `path`, and returns the lines that say what to do with them."""
    from cktune.reporting.labels import count
    from cktune.store.files import expand_user

    warn_of(folder.warnings)
    for name, text in folder.files.items():
        deliver(text, path / name)
    quoted = shlex.quote(str(expand_user(path).absolute()))
    return [
        f"Wrote {count(len(folder.files), 'file')} to {path}.",
        *(line.replace("{folder}", quoted) for line in folder.notes),
    ]
