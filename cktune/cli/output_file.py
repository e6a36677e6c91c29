"""Sends a command's output to the file of `-o`, or else to standard output."""

import io
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from cktune.cli.console import output, warn

if TYPE_CHECKING:
    from rich.console import Console

_FILE_COLUMNS = 110
_FORMAT_OF_SUFFIX = {
    **{suffix: suffix for suffix in ("csv", "json", "md", "toml", "tsv", "xls", "xlsx", "yaml", "yml")},
    **dict.fromkeys(("html", "htm"), "html"),
    **dict.fromkeys(("h", "hh", "hpp", "hxx", "cc", "cpp"), "cpp"),
}


def format_of(file: Path | None, formats: Container[str], default: str = "table") -> str:
    """Returns the format that the file's suffix names, for a command that was given no --format."""
    suffix = file.suffix.lower().removeprefix(".") if file else ""
    if (named := _FORMAT_OF_SUFFIX.get(suffix)) and named in formats:
        return named
    if named:
        warn(f"This command writes no .{suffix} files, so {file} has the {default} format. See --format.")
    return default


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
