"""`cktune list`."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from cktune.cli import options
from cktune.cli.console import note, output, warn
from cktune.core.params import spell

if TYPE_CHECKING:
    from cktune.core.target import Target
    from cktune.spec.operator import Operator
    from cktune.spec.setting import Setting
    from cktune.workloads.selection import Selection


def list_(
    operator: options.AnyOperator = None,
    sizes: options.Sizes = None,
    dtype: options.Dtype = None,
    option: options.Options = None,
    param: options.Params = None,
    sweep: options.SweepFile = None,
    max_configs: options.MaxConfigs = None,
    provider: options.Provider = None,
    ck_include: options.CkInclude = None,
    target: Annotated[str, typer.Option(metavar="ARCH", help="The chip to show resources for.")] = "gfx942",
) -> None:
    """Show the operators; for one, its options, configs and resources."""
    from cktune.api.select import select
    from cktune.devices.targets import find_target
    from cktune.workloads.support import drop_unsupported

    request = options.read_request(
        operator, sizes, dtype, option, param, sweep, max_configs, provider, ck_include
    )
    selections = select(request, note)
    chip = find_target(target)
    if operator is None:
        _print_pairs((s.operator.name, _description(s.operator)) for s in selections)
    else:
        _print_operator(drop_unsupported(selections, chip, warn)[0], chip)


def _description(operator: "Operator") -> str:
    summary = (inspect.getdoc(operator) or "").partition("\n")[0]
    return f"{summary}\nA size is {' x '.join(operator.dimensions)}; dtypes are {', '.join(operator.dtypes)}."


def _print_operator(selection: "Selection", target: "Target") -> None:
    from cktune.api.build import build, candidates_of
    from cktune.cli.progress import Meter
    from cktune.reporting.formats.config_list import ConfigRow, print_config_list
    from cktune.spec.problem import describe
    from cktune.workloads.limits import rounded

    operator, console = selection.operator, output()
    # Without --sizes one size is enough to show what the configs are like.
    problems = selection.problems()[: None if selection.sizes else 1]
    selection = replace(selection, given=problems).for_building(problems, target)
    choices = selection.choices(problems, target)
    console.print(f"{operator.name}: {_description(operator)}")
    _print_settings("Options (-O)", operator.options)
    for space in selection.spaces:
        _print_settings(
            f"Parameters of {space.implementation.provider} (-P)", space.implementation.parameters
        )
    candidates = candidates_of(selection, target)
    rows = defaultdict(list)
    with Meter(len(candidates)) as meter:
        for built in build(candidates, target, selection.ck_include):
            meter.advance("compiling")
            candidate = built.candidate
            row = ConfigRow(candidate.config, candidate.plan.details, built.resources, built.error)
            rows[candidate.implementation, candidate.problem].append(row)
    for problem, by_space in choices.items():
        for space, choice in by_space.items():
            provider = space.implementation.provider
            total = f"About {rounded(choice.count):,}" if choice.estimate else choice.count
            title = f"{total} {provider} configs for {describe(operator, problem)}"
            console.print(f"\n{title} on {target.arch}", style="bold")
            print_config_list(rows[space.implementation, problem], console)
            if choice.dropped:
                console.print("Left out, as estimated from a sample:" if choice.estimate else "Left out:")
                _print_pairs((str(count), reason) for reason, count in choice.dropped.most_common())


def _print_settings(title: str, settings: Sequence["Setting"]) -> None:
    def values(setting: "Setting") -> str:
        if callable(setting.default):
            return ""
        others = [spell(choice) for choice in setting.choices if choice != setting.default]
        return f" (default {spell(setting.default)}{'; or ' if others else ''}{', '.join(others)})"

    if settings:
        output().print(f"\n{title}", style="bold")
        _print_pairs((setting.name, setting.help + values(setting)) for setting in settings)


def _print_pairs(pairs: Iterable[tuple[str, str]]) -> None:
    from rich.table import Table

    table = Table(box=None, show_header=False)
    for pair in pairs:
        table.add_row(*pair)
    output().print(table)
