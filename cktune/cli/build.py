"""`cktune build`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cktune.cli import options
from cktune.cli.console import note, say, warn
from cktune.core.errors import InputError


def build(
    operator: options.AnyOperator = None,
    sizes: options.Sizes = None,
    dtype: options.Dtype = None,
    option: options.Options = None,
    param: options.Params = None,
    sweep: options.SweepFile = None,
    max_configs: options.MaxConfigs = None,
    provider: options.Provider = None,
    ck_include: options.CkInclude = None,
    model: options.ModelConfig = None,
    tokens: options.Tokens = None,
    ranks: options.Ranks = None,
    expert_ranks: options.ExpertRanks = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="ARCH", help="Such as gfx950; may be repeated.  [default: gfx942]"),
    ] = None,
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Remake the objects that ship, for all five targets.")
    ] = None,
) -> None:
    """Compile into the cache ahead of a run. Needs no GPU."""
    from cktune.api import build as api
    from cktune.api.select import select
    from cktune.build.cache import cache_folder
    from cktune.cli.progress import Meter
    from cktune.devices.targets import DEFAULT_ARCH, PRECOMPILED, find_target
    from cktune.spec.python import PythonImplementation
    from cktune.workloads.support import drop_unsupported

    request = options.read_request(
        operator, sizes, dtype, option, param, sweep, max_configs, provider, ck_include
    )
    request = replace(request, model=model, tokens=tokens or (), ranks=ranks, expert_ranks=expert_ranks)
    selections = select(request, note)
    targets = [find_target(arch) for arch in target or (PRECOMPILED if into else [DEFAULT_ARCH])]
    if into and request.narrows:
        raise InputError(
            "--into builds what each sweep file's [precompiled] table lists. Leave out the selection."
        )
    if into and provider not in (None, "native"):
        raise InputError("Only the native provider ships objects. Leave out --into to fill the cache.")
    errors = []
    for chip in targets:
        if into:
            count = api.precompile([selection.operator for selection in selections], chip, into)
            say(f"{chip.arch}: {count} kernels are in {into}.")
            continue
        reached = [s.for_building(s.problems(), chip) for s in drop_unsupported(selections, chip, warn)]
        candidates = [candidate for selection in reached for candidate in api.candidates_of(selection, chip)]
        implementations = (each.implementation for each in candidates)
        if python := next((each for each in implementations if isinstance(each, PythonImplementation)), None):
            raise InputError(
                f"The {python.provider} provider compiles on its device, as it runs. Leave it out."
            )
        ready = 0
        with Meter(len(candidates)) as meter:
            for built in api.build(candidates, chip, selections[0].ck_include, with_harness=True):
                meter.advance(chip.arch)
                ready += not built.error
                errors += [f"{built.candidate.config}\n{built.error}"] if built.error else []
        say(f"{chip.arch}: {ready} of {len(candidates)} configs are ready. The cache is {cache_folder()}.")
    if errors:
        say(f"error: {len(errors)} configs did not compile. The first is {errors[0]}", style="red")
        raise typer.Exit(1)
