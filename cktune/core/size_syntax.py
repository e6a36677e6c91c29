"""Parses numbers and sizes as users type them. Runs and reports share it, so it depends on no operator."""

import operator
import re
from pathlib import Path

from cktune.core.errors import InputError

MAX_WHOLE_NUMBER = 2**31 - 1

# Spreadsheets write 4096 as 4096.0. Three zeros could be a thousands separator, so they are rejected.
_WHOLE_NUMBER = re.compile(r"([+-]?\d[\d_]{0,24})(?:\.00?)?\s*(k?)", re.IGNORECASE)


def whole_number(name: str, given: object, minimum: int = 1) -> int:
    """Parses an int, or text such as `4096`, `4k` or `4096.0`, and checks its range."""
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        match = _WHOLE_NUMBER.fullmatch(str(given).strip())
        number = int(match[1].replace("_", "")) * (1024 if match[2] else 1) if match else None
    else:
        number = operator.index(given)
    if number is None or not minimum <= number <= MAX_WHOLE_NUMBER:
        raise InputError(
            f"{name} must be a whole number from {minimum} to {MAX_WHOLE_NUMBER}, not {given!r}."
        )
    return number


def is_size_table(word: str) -> bool:
    """Returns whether a word of `--sizes` is a path. No size has a slash or a file extension."""
    suffix = Path(word).suffix[1:]
    return "/" in word or (suffix.isalpha() and len(suffix) > 1)


def split_sizes(word: str) -> list[str]:
    """Splits one argument into sizes at commas and spaces. An argument that contains `=` is one size."""
    if "=" in word:
        return [word]
    if re.search(r"(?<![\d.])\d{1,3},0\d\d(?!\d)", word):
        raise InputError(f"In size {word!r} a comma separates sizes. Leave out thousands separators.")
    # Spaces inside a size, as in "64 x 4096", do not separate.
    return re.sub(r"\s*([xX×*]|\.\.)\s*", r"\1", word).replace(",", " ").split()


def cells_in_order(size: str) -> list[str]:
    """Splits a size such as `64x4096` into the text of each dimension."""
    return re.split("[xX×*]", size)


def cells_by_name(size: str) -> dict[str, str]:
    """Splits a size such as `m=64,n=4096` into the text of each dimension, by name."""
    cells: dict[str, str] = {}
    for part in re.sub(r"\s*=\s*", "=", size).replace(",", " ").split():
        name, equals, cell = part.lower().partition("=")
        if not equals:
            raise InputError(f"In size {size!r}, {part!r} has no name. Name every dimension or none.")
        if name in cells:
            raise InputError(f"Size {size!r} gives {name} twice. Put a space between two sizes.")
        cells[name] = cell
    return cells


def read_ends(name: str, cell: str) -> tuple[int, int]:
    """Returns the first and last value of a range such as `1..4k`. A single number is both."""
    first, is_range, last = cell.partition("..")
    start = whole_number(name, first)
    end = whole_number(name, last) if is_range else start
    if end < start:
        raise InputError(f"the range of {name} runs backwards. Write {end}..{start}.")
    return start, end
