"""Reads and writes an export."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cktune.core.best import BEST_FORMAT, BEST_VERSION, Best
from cktune.core.errors import InputError
from cktune.core.records import Measurement
from cktune.store.added_options import with_added_options
from cktune.store.codec import decode_stamp
from cktune.store.files import read_text
from cktune.store.history import is_plausible

SCHEMA = Path(__file__).with_name("best.schema.json")
MAX_FILE_MIB = 256

_BEST = TypeAdapter(Best)
_HINT = "Only JSON is read back: write it with `cktune export -o best.json`."


def dump_best(best: Best) -> str:
    """Returns an export as JSON text."""
    return _BEST.dump_json(best, indent=2).decode() + "\n"


def read_best(path: Path) -> Best:
    """Reads and validates an export. Raises InputError if it is damaged or has a newer format."""
    text = read_text(path, "export", MAX_FILE_MIB)
    try:
        stamp = decode_stamp(text)
        if stamp.format == BEST_FORMAT and stamp.version > BEST_VERSION:
            raise InputError(f"{path} has format version {stamp.version}. Upgrade cktune to read it.")
        best = _BEST.validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(f"{path} is not a cktune export ({place}: {first['msg']}). {_HINT}") from error
    for index, entry in enumerate(best.entries):
        if not is_plausible(Measurement(entry.time_us, entry.ci_us, ())):
            raise InputError(f"{path}: entries.{index} has an impossible time or interval. {_HINT}")
    return Best(
        entries=tuple(map(with_added_options, best.entries)),
        unsolved=tuple(map(with_added_options, best.unsolved)),
        faults=tuple(map(with_added_options, best.faults)),
    )


def best_schema() -> dict[str, Any]:
    """Returns the export's JSON Schema. A test checks that the file `SCHEMA` equals it."""
    schema = _BEST.json_schema()
    schema["required"] = ["format", "version", "entries"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
