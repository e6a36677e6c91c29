"""`cktune run`."""

import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cktune.cli import options
from cktune.cli.console import output, say
from cktune.core.errors import InputError

if TYPE_CHECKING:
    from cktune.tuning.summary import RunSummary

_TOP = 5
_MOST_TABLES = 12


def run(
    operator: Annotated[
        str | None,
        typer.Argument(metavar="[OP]", help="An operator from `cktune list`, or your own FILE.py."),
    ] = None,
    sizes: options.Sizes = None,
    model: options.ModelConfig = None,
    tokens: options.Tokens = None,
    ranks: options.Ranks = None,
    export: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Check and time an export's entries again.")
    ] = None,
    dtype: options.Dtype = None,
    option: options.Options = None,
    param: options.Params = None,
    sweep: options.SweepFile = None,
    max_configs: options.MaxConfigs = None,
    provider: options.Provider = None,
    ck_include: options.CkInclude = None,
    device: Annotated[
        str, typer.Option(help="auto, hip[:N], cuda[:N], cpu[:ARCH], hip:all, cuda:all or a list: hip:0,2.")
    ] = "auto",
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use every GPU of a Ray cluster.")
    ] = None,
    strategy: Annotated[str, typer.Option(help="auto, exhaustive, random or model.")] = "auto",
    results: Annotated[Path, typer.Option(metavar="DIR", help="Where logs and tables go.")] = Path("results"),
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="This run's time, such as 90s.  [default: 60s on cpu]")
    ] = None,
    seed: options.Seed = 0,
    fresh: Annotated[bool, typer.Option("--fresh", help="Reuse no logged trial.")] = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try failed configs again.")] = False,
    timer: Annotated[
        str | None, typer.Option(help="graph or stream.  [default: graph on cuda, else stream]")
    ] = None,
    cache: Annotated[str, typer.Option(help="cold or warm.")] = "cold",
    timeout: options.Timeout = "60s",
    dry: Annotated[
        bool, typer.Option("--dry-run", help="Only show sizes, counts and expected time.")
    ] = False,
    target: Annotated[
        str | None, typer.Option(metavar="ARCH", help="With --dry-run, a chip that need not be here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print counts as JSON instead of tables.")] = False,
) -> None:
    """Check, time and rank an operator's configs."""
    from cktune.workers.process import start_spare

    if not (ray or dry):
        start_spare()
    from cktune.api.durations import read_seconds
    from cktune.cli.dry_run import dry_run
    from cktune.cli.progress import RunDisplay
    from cktune.store.files import expand_user
    from cktune.tuning import run as api
    from cktune.tuning.settings import RunSettings
    from cktune.workloads.from_export import select_from_export

    if not (operator or model or export):
        order = (
            " The operator goes before --sizes, which takes every word up to the next flag." if sizes else ""
        )
        raise InputError(f"Say what to tune: an operator from `cktune list`, --model or --from.{order}")
    if export and (model or sizes or dtype or option or param or sweep or max_configs):
        raise InputError("--from takes its sizes and configs from the export. Leave out the selection.")
    if target and not dry:
        raise InputError("--target is for --dry-run. A run takes --device, such as hip or cpu:gfx950.")
    selections = options.read_selections(operator, sizes, dtype, option, param, sweep, max_configs)
    selections = options.with_provider(selections, provider, named=True)
    selections = options.apply_model(selections, operator, model, tokens, ranks)
    if export:
        selections = select_from_export(export, selections[0].operator if operator else None, provider)
    settings = RunSettings(
        device=device,
        results=expand_user(results),
        budget=None if budget is None else read_seconds("--budget", budget),
        seed=seed,
        fresh=fresh or export is not None,
        retry_failed=retry_failed,
        timer=timer,
        cache=cache,
        timeout=read_seconds("--timeout", timeout),
        strategy=strategy,
        ray=ray,
    )
    if dry:
        dry_run(selections, settings, target, as_json)
        return
    try:
        with closing(RunDisplay()) as display:
            outcome = api.run(selections, settings, display)
    except KeyboardInterrupt:
        say("Interrupted. Every finished trial is logged, and the same command goes on from there.")
        raise typer.Exit(130) from None
    (_print_json if as_json else _print_tables)(outcome)
    _summarise(outcome, results, limited=max_configs is not None)
    # An entry may have been exported with its provider's known fault, which is then no news.
    faults = (row.trial for group in outcome.ranking.groups for row in (*group.edge, *group.failed))
    if outcome.unsolved or (export and not all(trial.known_fault for trial in faults)):
        raise typer.Exit(1)


def _print_json(outcome: "RunSummary") -> None:
    counts = {name: getattr(outcome, name) for name in ("measured", "reused", "failed", "total", "unsolved")}
    typer.echo(json.dumps({**counts, "log": str(outcome.log), "tables": list(map(str, outcome.tables))}))


def _print_tables(outcome: "RunSummary") -> None:
    from cktune.reporting.formats.overview import print_overview
    from cktune.reporting.formats.terminal import print_ranking

    if len(outcome.ranking.groups) > _MOST_TABLES:
        print_overview(outcome.ranking, output())
    else:
        print_ranking(outcome.ranking, output(), _TOP)


def _summarise(outcome: "RunSummary", results: Path, *, limited: bool) -> None:
    say(
        f"Measured {outcome.measured}, reused {outcome.reused}, failed {outcome.failed}. "
        f"Tables are in {results}."
    )
    if (tried := outcome.measured + outcome.reused) < outcome.total:
        cure = (
            "Raise --max-configs to try more"
            if limited
            else "Run it again to go on, or give a larger --budget"
        )
        say(f"Tried {tried:,} of {outcome.total:,} configs ({tried / outcome.total:.0%}). {cure}.")
    failures = (row.trial for group in outcome.ranking.groups for row in group.failed)
    if broken := next((trial for trial in failures if trial.status == "compile_error"), None):
        # A table has room for one line of it.
        say(f"{broken.config} did not compile:\n{broken.reason}")
    for label in outcome.unsolved:
        say(f"error: no config passed for {label}. `cktune report --all` gives each reason.", style="red")
