"""`cktune run`."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cktune.cli import options
from cktune.cli.console import messages, note, output, say
from cktune.core.errors import InputError

if TYPE_CHECKING:
    from cktune.tuning.summary import RunSummary

_TOP = 5
_MOST_TABLES = 12
_LONGEST_FAULT = 600


def run(
    operator: Annotated[
        str | None,
        typer.Argument(metavar="[OP]", help="An operator from `cktune list`, or your own FILE.py."),
    ] = None,
    sizes: options.Sizes = None,
    model: options.ModelConfig = None,
    tokens: options.Tokens = None,
    ranks: options.Ranks = None,
    expert_ranks: options.ExpertRanks = None,
    export: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Check and time the entries of an export, or of a server's config file.",
        ),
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
    from cktune.api.select import select_for_run
    from cktune.cli.dry_run import dry_run
    from cktune.cli.progress import RunDisplay
    from cktune.store.files import expand_user
    from cktune.tuning.run import run as run_tuning
    from cktune.tuning.settings import RunSettings
    from cktune.workloads.selection import assumptions

    request = options.read_request(
        operator, sizes, dtype, option, param, sweep, max_configs, provider, ck_include
    )
    request = replace(
        request, model=model, tokens=tokens or (), ranks=ranks, expert_ranks=expert_ranks, export=export
    )
    selections = select_for_run(request, note)
    if target and not dry:
        raise InputError("--target is for --dry-run. A run takes --device, such as hip or cpu:gfx950.")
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
            summary = run_tuning(selections, settings, display)
    except KeyboardInterrupt:
        say("Interrupted. Every finished trial is logged, and the same command goes on from there.")
        raise typer.Exit(130) from None
    if as_json:
        _print_json(summary, assumptions(selections))
    else:
        _print_tables(summary, settings.results)
    _print_counts(summary, results, limited=summary.capped)
    if export:
        _print_faults(summary)
    if not as_json:
        _repeat_steps(summary)
    # An entry may have been exported with its provider's known fault, which is then no failure.
    faults = (row.trial for group in summary.ranking.groups for row in (*group.edge, *group.failed))
    if summary.unsolved or (export and not all(trial.known_fault for trial in faults)):
        raise typer.Exit(1)


def _print_json(summary: "RunSummary", assumed: list[str]) -> None:
    counts = {name: getattr(summary, name) for name in ("measured", "reused", "failed", "total", "unsolved")}
    files = {"log": str(summary.log), "tables": list(map(str, summary.tables))}
    typer.echo(json.dumps({**counts, **files, "assumed": assumed}))


def _print_tables(summary: "RunSummary", results: Path) -> None:
    from cktune.reporting.formats.overview import print_overview
    from cktune.reporting.formats.terminal import print_models, print_ranking
    from cktune.reporting.next_steps import command_for

    print_models(summary.ranking, output())
    if len(summary.ranking.groups) > _MOST_TABLES:
        print_overview(summary.ranking, output(), command_for(results, "report", "--top", str(_TOP)))
    else:
        print_ranking(summary.ranking, output(), _TOP)


def _repeat_steps(summary: "RunSummary") -> None:
    """Ends with the next commands, since the tables may have pushed the model's summary off the screen."""
    from cktune.reporting.formats.terminal import print_steps

    if models := summary.ranking.models:
        say("The model's summary is above the tables.")
        print_steps(dict.fromkeys(step for model in models for step in model.steps), messages())


def _print_faults(summary: "RunSummary") -> None:
    """Names each config that failed under `--from`, since the tables show only the best."""
    from cktune.reporting.labels import one_line, problem_label

    for group in summary.ranking.groups:
        for trial in (row.trial for row in (*group.edge, *group.failed) if not row.trial.known_fault):
            line = f"{problem_label(group.study)}: {trial.config} failed ({trial.status}): {trial.reason}"
            say(one_line(line, _LONGEST_FAULT), style="red")


def _print_counts(summary: "RunSummary", results: Path, *, limited: bool) -> None:
    from cktune.reporting.next_steps import command_for

    say(
        f"Measured {summary.measured}, reused {summary.reused}, failed {summary.failed}. "
        f"Tables are in {results}."
    )
    if (tried := summary.measured + summary.reused) < summary.total:
        cure = (
            "Raise --max-configs to try more"
            if limited
            else "Run it again to go on, or give a larger --budget"
        )
        say(f"Tried {tried:,} of {summary.total:,} configs ({tried / summary.total:.0%}). {cure}.")
    failures = (row.trial for group in summary.ranking.groups for row in group.failed)
    if broken := next((trial for trial in failures if trial.status == "compile_error"), None):
        # A table has room for only one line of the compiler's output.
        say(f"{broken.config} did not compile:\n{broken.reason}")
    command = command_for(results, "report", "--all")
    for label in summary.unsolved:
        say(f"error: no config passed for {label}. `{command}` gives each reason.", style="red")
