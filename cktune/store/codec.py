"""Encodes a log record as one line of JSON, and decodes it."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field, TypeAdapter

from cktune.core.records import Header, Race, Study, Trial

LOG_VERSION = 1

Record = Header | Study | Trial | Race


@dataclass(frozen=True)
class Stamp:
    """The format name and version: the part of a header that every version of the format shares."""

    format: str
    version: int


# JSON has no NaN. As a string it still reads back, so that a broken timer shows as a failed trial.
_RECORD: TypeAdapter[Record] = TypeAdapter(
    Annotated[Record, Field(discriminator="type")], config=ConfigDict(ser_json_inf_nan="strings")
)
_STAMP = TypeAdapter(Stamp)

decode = _RECORD.validate_json
decode_stamp = _STAMP.validate_json


def encode(record: Record) -> bytes:
    return _RECORD.dump_json(record, exclude_none=True)
