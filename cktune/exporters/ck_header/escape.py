"""Escapes or validates log text for C++. A log may come from anyone, so its text must not inject code."""

import re

from cktune.core.errors import InputError
from cktune.core.params import Value, spell
from cktune.reporting.labels import one_line

# No braces, brackets, quotes, semicolons, slashes or line breaks; and no digraph that stands for one.
_EXPRESSION = re.compile(r"(?!.*(?:<%|%>|%:|<:|:>|\?\?|_Pragma))[\w <>,:()*+%=!&|?-]+", re.ASCII)
_DIVISION = re.compile(r"(?<=\w) / (?=\w)")
_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_HEADER = re.compile(r"\w+(/\w+)*\.hpp", re.ASCII)


def comment(text: str) -> str:
    """Returns `text` as a one-line C++ comment."""
    # A backslash at the end would draw the next line into the comment.
    return "// " + one_line(text).replace("\\", "/").replace("??/", "?? /")


def identifier(text: str) -> str:
    """Converts any text to a C++ identifier."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    return name if _NAME.fullmatch(name) else f"x{name}"


def name(text: str) -> str:
    """Returns `text` if it is a C++ identifier, and raises InputError otherwise."""
    return _require(text, _NAME.fullmatch(text))


def expression(value: Value) -> str:
    """Returns `value` as a C++ type, constant or condition. Raises InputError if it is not safe as one."""
    text = spell(value)
    return _require(text, _EXPRESSION.fullmatch(_DIVISION.sub(" * ", text)))


def include(header: str) -> str:
    """Returns the `#include` line for `header`. Raises InputError unless that is a plain `.hpp` path."""
    return f'#include "{_require(header, _HEADER.fullmatch(header))}"'


def _require(text: str, match: re.Match[str] | None) -> str:
    if not match:
        raise InputError(
            f"A log holds {one_line(text, 60)!r} where cktune writes a C++ name or type. "
            "Remove that log, or tune again with --fresh."
        )
    return text
