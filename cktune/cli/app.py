"""Assembles the commands, and turns errors into a message and an exit status.

Commands import the API inside their bodies, so that `--help` loads nothing heavy.
"""

import atexit
import gc
import io
import signal
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from cktune.cli.build import build
from cktune.cli.check import check
from cktune.cli.compare import compare
from cktune.cli.console import say, warn
from cktune.cli.devices import devices
from cktune.cli.export import export
from cktune.cli.list import list_
from cktune.cli.report import report
from cktune.cli.run import run
from cktune.core.errors import CktuneError
from cktune.core.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cktune {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the fastest correct tile and warp configuration of a GPU operator."""


class _Command(TyperCommand):
    """A command that warns when a flag with one value is repeated, since Typer drops all but the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for flag, times in Counter(given).items():
            if times > 1 and isinstance(flag, TyperOption) and not (flag.multiple or flag.is_flag):
                warn(f"{flag.opts[0]} is given {times} times, and only the last counts.")
        return super().parse_args(ctx, args)


for _command in (run, report, export, check, list_, build, devices, compare):
    app.command(_command.__name__.removesuffix("_"), cls=_Command)(_command)


def spread_sizes(words: Sequence[str]) -> list[str]:
    """Rewrite `--sizes A B` as `--sizes A --sizes B`, since Typer gives an option one word."""
    spread: list[str] = []
    taking = False
    for word in words:
        # A negative size is a size too, and deserves its own error.
        if word.startswith("-") and not word[1:2].isdigit():
            taking = word == "--sizes" or word.startswith("--sizes=")
        elif taking and spread[-1] != "--sizes":
            spread.append("--sizes")
        spread.append(word)
    return spread


def main(argv: Sequence[str] | None = None) -> None:
    # A scheduler's SIGTERM and a closed terminal end a run as tidily as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Tables hold µ and ±, which an ASCII locale cannot print.
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    # Collecting the garbage of pandas and SciPy on the way out only delays the prompt.
    atexit.register(gc.freeze)
    try:
        app(args=spread_sizes(sys.argv[1:] if argv is None else argv), prog_name="cktune")
    except CktuneError as error:
        say(f"error: {error}", style="red")
        sys.exit(2)
    except OSError as error:
        if error.filename is None:
            raise
        # Even asking whether a path exists fails where its folder is closed to us.
        say(f"error: Cannot use {error.filename}: {error.strerror}. Check the path.", style="red")
        sys.exit(2)
