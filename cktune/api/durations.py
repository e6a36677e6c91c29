"""Lengths of time as users write them."""

import re

from pytimeparse2 import parse

from cktune.core.errors import InputError

_LONGEST = 20 * 24 * 3600
_BETWEEN_TERMS = re.compile(r"(?<=[a-z])\s*(?=[\d.]+\s*[a-z])")


def read_seconds(name: str, given: float | str) -> float:
    """Reads `90`, `90s`, `5m`, `1.5h` or `1h30m`. `1h30` and `1:30` are ambiguous, and refused."""
    text = str(given).strip().lower()
    terms = [parse(term) for term in _BETWEEN_TERMS.split(text)]
    seconds = 0 if None in terms or ":" in text else sum(terms)
    if not 0 < seconds <= _LONGEST:
        raise InputError(
            f"{name} must be a time such as 90s, 5m or 1h30m, above 0 and up to 20 days, not {given!r}."
        )
    return float(seconds)
