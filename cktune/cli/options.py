"""The flags that several commands share, and the request that they make."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cktune.core.errors import InputError

if TYPE_CHECKING:
    from cktune.api.select import Request

# A value of -P. One that holds a comma, a space or `=` is in double quotes; any other keeps its quotes.
_VALUE = re.compile(r'"([^"\s,=]*[\s,=][^"]*)"|([^\s,]+)')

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
    str | None,
    typer.Option(
        metavar="NAMES",
        help="Whose kernels: native, ck, torch, vllm, sglang or FILE.py; a list of them; all or installed.",
    ),
]
CkInclude = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="CK's headers.  [default: CK_PATH, else ROCm's, else AITER's]",
    ),
]
DeviceName = Annotated[str, typer.Option("--device", help="auto, hip[:N], cuda[:N] or cpu[:ARCH].")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="For the inputs and the order of configs.")]
Timeout = Annotated[
    str,
    typer.Option(
        metavar="TIME", help="Give up on a config whose pass of the check, or compile, takes longer."
    ),
]
ModelConfig = Annotated[
    Path | None, typer.Option("--model", metavar="FILE", help="Take sizes from a Hugging Face config.json.")
]
Tokens = Annotated[
    list[str] | None, typer.Option(metavar="COUNTS", help="With --model, such as 1,8,64.  [default: 1..4096]")
]
Ranks = Annotated[
    int | None, typer.Option("--tp", min=1, metavar="N", help="With --model, the GPUs that share each layer.")
]
ExpertRanks = Annotated[
    int | None,
    typer.Option("--ep", min=1, metavar="N", help="With --model, the GPUs that divide the experts."),
]


def read_request(
    operator: str | None,
    sizes: Sequence[str] | None,
    dtype: str | None,
    options: Sequence[str] | None,
    params: Sequence[str] | None,
    sweep: str | None,
    max_configs: int | None,
    provider: str | None,
    ck_include: str | None,
) -> "Request":
    """Returns the request that the flags of SELECTION make."""
    from cktune.api.select import Request

    chosen: dict[str, str] = {}
    for name, value in _pairs("-O", options):
        if chosen.setdefault(name, value) != value:
            raise InputError(
                f"-O {name} is given twice. A run has one value of each option; run once for each."
            )
    listed: dict[str, list[str]] = {}
    for name, values in _pairs("-P", params):
        listed.setdefault(name, []).extend(quoted or plain for quoted, plain in _VALUE.findall(values))
    return Request(operator, sizes or (), dtype, chosen, listed, sweep, max_configs, provider, ck_include)


def _pairs(flag: str, words: Sequence[str] | None) -> Iterator[tuple[str, str]]:
    for word in words or ():
        name, equals, value = word.partition("=")
        unquoted = _VALUE.sub(r"\2", value) if flag == "-P" else value
        if not equals or "=" in unquoted:
            raise InputError(f"Write {flag} NAME=VALUE, with one {flag} for each name, not {flag} {word!r}.")
        yield name.strip().lower().replace("-", "_"), value
