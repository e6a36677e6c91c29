"""The flags that `report`, `export` and `compare` share: which results to read, and where to write."""

from pathlib import Path
from typing import Annotated

import typer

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
