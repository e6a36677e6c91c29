"""Data goes to standard output; progress, notes and errors go to standard error."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@cache
def output() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


@cache
def messages() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(text: str, style: str | None = None) -> None:
    from cktune.reporting.labels import printable

    # Errors and warnings quote files, logs and compilers.
    messages().print(printable(text), style=style, soft_wrap=True)


def note(text: str) -> None:
    """Says `text` on one line."""
    from cktune.reporting.labels import one_line

    say(one_line(text))


def warn(text: str) -> None:
    say(f"warning: {text}", style="yellow")


def warn_of(notes: Iterable[str]) -> None:
    from cktune.reporting.labels import one_line

    for note in notes:
        warn(one_line(note))
