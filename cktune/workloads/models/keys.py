"""Reads a model's JSON files, and checks the type of each value taken from them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cktune.core.errors import InputError
from cktune.core.size_syntax import whole_number
from cktune.store.files import read_text

MAX_FILE_MIB = 16
_MOST_SPELLINGS = 3

Keys = Mapping[str, Any]


class MissingKeyError(InputError):
    """The error for a config that has none of the spellings of a key."""

    reason: str


def missing(names: Sequence[str]) -> MissingKeyError:
    reason = f"there is no {' or '.join(names[:_MOST_SPELLINGS])}"
    error = MissingKeyError(f"{reason}. Add it, or give --sizes instead.")
    error.reason = reason
    return error


def read_keys(file: Path, what: str, advice: str) -> Keys:
    """Returns the JSON object in `file`. `advice` ends the error for a file that holds none."""
    text = read_text(file, what, MAX_FILE_MIB)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}. {advice}") from None
    if not isinstance(document, dict):
        raise InputError(f"{file} holds no JSON object. {advice}")
    return document


def section(keys: Keys, name: str) -> Keys:
    """Returns the object under `name` without its nulls, which mean the same as an omitted key."""
    return present(name, keys.get(name))


def present(name: str, value: object) -> Keys:
    """Returns the keys of the object `value` that are not null. `name` is for the error."""
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{name} must be a JSON object, not {value!r:.60}.")
    return {key: each for key, each in (value or {}).items() if each is not None}


def number(keys: Keys, *names: str, default: int | None = None, minimum: int = 1) -> int:
    """Returns the value of the first of `names` that the config has, else `default`."""
    for name in names:
        if name in keys:
            return whole_number(name, keys[name], minimum)
    if default is None:
        raise missing(names)
    return default


def flag(keys: Keys, name: str, *, default: bool) -> bool:
    value = keys.get(name, default)
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return value


def word(keys: Keys, *names: str, default: str = "") -> str:
    """Returns the text of the first of `names` that the config has, in lower case."""
    return str(next((keys[name] for name in names if name in keys), default)).strip().lower()


def texts(keys: Keys, name: str) -> list[str]:
    value = keys.get(name, [])
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise InputError(f"{name} must be a list of names, not {value!r:.60}.")
    return [each.strip() for each in value]
