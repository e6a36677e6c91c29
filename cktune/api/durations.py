"""Lengths of time as users write them."""

import re

from cktune.core.errors import InputError

_PART = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|h|min|m|sec|s|$)\s*")
_SECONDS = {"ms": 1e-3, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_LONGEST = 20 * 24 * 3600


def read_seconds(name: str, given: float | str) -> float:
    """Reads `90`, `90s`, `5m`, `1.5h` or `1h30m`."""
    text = str(given).strip().lower()
    parts = _PART.findall(text)
    # In "1h30" the 30 is as likely minutes as seconds.
    clear = not _PART.sub("", text) and (len(parts) == 1 or all(unit for _, unit in parts))
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not clear or not 0 < seconds <= _LONGEST:
        raise InputError(
            f"{name} must be a time such as 90s, 5m or 1h30m, above 0 and up to 20 days, not {given!r}."
        )
    return seconds
