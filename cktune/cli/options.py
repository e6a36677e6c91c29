"""The flags that several commands share, and how SELECTION is read from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cktune.cli.console import say
from cktune.core.errors import InputError

if TYPE_CHECKING:
    from cktune.workloads.selection import Selection


def _use_ck_headers(context: typer.Context, folder: str | None) -> str | None:
    if folder is not None:
        from cktune.build.ck_headers import using_ck_headers

        context.with_resource(using_ck_headers(folder))
    return folder


AnyOperator = Annotated[
    str | None, typer.Argument(metavar="[OP]", help="An operator or its FILE.py; by default all.")
]
Sizes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="S...", help="Such as 128x4096, m=128,n=4k, 1..3000x8192 or FILE.csv.  [default: the sweep's]"
    ),
]
Dtype = Annotated[str | None, typer.Option(help="The input type.  [default: bf16]")]
Options = Annotated[
    list[str] | None, typer.Option("-O", "--option", metavar="NAME=VALUE", help="An option of the operator.")
]
Params = Annotated[
    list[str] | None,
    typer.Option("-P", "--param", metavar="NAME=V1,V2", help="Replace a parameter's values."),
]
SweepFile = Annotated[str | None, typer.Option("--sweep", metavar="FILE", help="The values to try, in TOML.")]
MaxConfigs = Annotated[int | None, typer.Option(metavar="N", help="At most this many configs for each size.")]
Provider = Annotated[
    str | None, typer.Option(metavar="NAME", help="Whose kernels: native, ck or all.  [default: native]")
]
CkInclude = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        callback=_use_ck_headers,
        help="CK's headers.  [default: CK_PATH, else ROCm's, else AITER's]",
    ),
]
DeviceName = Annotated[str, typer.Option("--device", help="auto, hip[:N], cuda[:N] or cpu[:ARCH].")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="For the inputs and the order of configs.")]
Timeout = Annotated[str, typer.Option(metavar="TIME", help="Give up on a config that takes longer.")]
ModelConfig = Annotated[
    Path | None, typer.Option("--model", metavar="FILE", help="Take sizes from a Hugging Face config.json.")
]
Tokens = Annotated[
    list[str] | None, typer.Option(metavar="COUNTS", help="With --model, such as 1,8,64.  [default: 1..4096]")
]
Ranks = Annotated[
    int | None, typer.Option("--tp", min=1, metavar="N", help="With --model, the GPUs that share each layer.")
]


def read_selections(
    operator: str | None,
    sizes: Sequence[str] | None,
    dtype: str | None,
    options: Sequence[str] | None,
    params: Sequence[str] | None,
    sweep: str | None,
    max_configs: int | None,
) -> list["Selection"]:
    """The selection for `operator`, or with none, one for each built-in operator."""
    from cktune.operators.registry import BUILT_IN, find_operator
    from cktune.workloads.selection import Selection

    if operator is None and (sizes or options or params or sweep):
        raise InputError(f"--sizes, -O, -P and --sweep need an operator before them: {', '.join(BUILT_IN)}.")
    chosen: dict[str, str] = {}
    for name, value in _pairs("-O", options):
        if chosen.setdefault(name, value) != value:
            raise InputError(
                f"-O {name} is given twice. A run has one value of each option; run once for each."
            )
    listed: dict[str, list[str]] = {}
    for name, values in _pairs("-P", params):
        listed.setdefault(name, []).extend(values.replace(",", " ").split())
    return [
        Selection(find_operator(name), sizes or (), dtype, chosen, listed, sweep, max_configs)
        for name in (BUILT_IN if operator is None else [operator])
    ]


def with_provider(
    selections: Sequence["Selection"], provider: str | None, *, named: bool
) -> list["Selection"]:
    """Where no operator was `named`, each gets options that the provider can run."""
    chosen = [replace(selection, provider=provider) for selection in selections]
    if named or provider is None:
        return chosen
    return [replace(s, options={**s.spaces[0].implementation.usual_options, **s.options}) for s in chosen]


def apply_model(
    selections: list["Selection"],
    operator: str | None,
    model: Path | None,
    tokens: Sequence[str] | None,
    ranks: int | None,
) -> list["Selection"]:
    """The selections at the sizes of `--model`, if there is one. It says what those are."""
    if model is None:
        if tokens or ranks:
            raise InputError("--tokens and --tp describe a model. Name its config with --model.")
        return selections
    from cktune.reporting.labels import one_line
    from cktune.workloads.models.select import select_for_model

    if selections[0].sizes:
        raise InputError("--model and --sizes each give the sizes. With --model, use --tokens.")
    derived = select_for_model(selections, model, tokens or (), ranks or 1, named=operator is not None)
    for line in derived.lines:
        say(one_line(line))
    return derived.selections


def _pairs(flag: str, words: Sequence[str] | None) -> Iterator[tuple[str, str]]:
    for word in words or ():
        name, equals, value = word.partition("=")
        if not equals or "=" in value:
            raise InputError(f"Write {flag} NAME=VALUE, with one {flag} for each name, not {flag} {word!r}.")
        yield name.strip().lower().replace("-", "_"), value
