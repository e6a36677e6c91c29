"""Finds the header and the rows in a table as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from cktune.core.errors import InputError

_DELIMITERS = ",;\t| "
# How far down the header may be, below titles and notes.
_HEADER_LINES = 50
# A size is whole, so 4,096 and 4.096 can only be 4096. But 4.000 could be 4 as well.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]000")
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(?:\2\d{3})*)(?:[.,]00?)?")
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d{1,20}))?e\+?(\d\d?)", re.IGNORECASE)
# What a spreadsheet writes for a formula that failed, or a number too wide for its column.
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z0-9/_]*[!?]?|##+")


@dataclass(frozen=True)
class Cell:
    column: str
    """As the header spells it."""
    text: str

    @property
    def number(self) -> str:
        """A whole number in plain digits, however it was formatted; any other text as it is."""
        text = self.text
        if _AMBIGUOUS.fullmatch(text):
            raise InputError(f"{text!r} could be {text[:-4]} or {text[:-4]}000. Write it in plain digits.")
        if grouped := _GROUPED.fullmatch(text):
            return grouped[1].replace(grouped[2], "")
        if scientific := _SCIENTIFIC.fullmatch(text):
            if int(scientific[2]) > len(scientific[1] or ""):
                raise InputError(f"{text!r} may have been rounded. Format the column as whole numbers.")
            text = format(Decimal(text.replace(",", ".")).normalize(), "f")
        return re.sub(r"(?<=\d)[.,]00?$", "", text)


def read_rows(
    text: str, columns: Mapping[str, str], required: Sequence[str]
) -> Iterator[tuple[int, dict[str, Cell]]]:
    """Each row's number, and its filled cells by meaning. `columns` gives the meaning of each known head."""
    delimiter, header_row, heads = _find_header(text, columns, required)
    plain = list(map(_plain, heads))
    meanings = list(map(columns.get, plain))
    for meaning in filter(None, meanings):
        if len(twins := [head for head, other in zip(heads, meanings, strict=True) if other == meaning]) > 1:
            raise InputError(f"the columns {' and '.join(map(repr, twins))} both give {meaning}. Keep one.")
    for number, row in _rows(text, delimiter):
        if number <= header_row or _is_comment(row, meanings) or list(map(_plain, row)) == plain:
            continue
        # Where spaces separate, a missing cell shifts the others unseen.
        if any(row[len(heads) :]) or (delimiter == " " and 0 < len(row) < len(heads)):
            raise InputError(
                f"row {number} has {len(row)} cells, and the header has {len(heads)}. "
                "Look for a thousands separator or a missing cell."
            )
        cells = {
            meaning: Cell(head, cell)
            for head, meaning, cell in zip(heads, meanings, row, strict=False)
            if meaning and cell
        }
        if cells:
            yield number, cells


def _is_comment(row: Sequence[str], meanings: Sequence[str | None]) -> bool:
    """A row of data can start with # too: in a failed formula, or in a column of labels."""
    if not row or not row[0].startswith("#"):
        return False
    whole = len(row) == len(meanings) and any(row[1:])
    return not (whole and (meanings[0] is None or _SPREADSHEET_ERROR.fullmatch(row[0])))


def _find_header(
    text: str, columns: Mapping[str, str], required: Sequence[str]
) -> tuple[str, int, list[str]]:
    missing = list(required)
    top = "\n".join(text.split("\n", _HEADER_LINES)[:_HEADER_LINES])
    for delimiter in _DELIMITERS:
        for number, row in _rows(top, delimiter):
            found = {columns.get(_plain(head)) for head in row}
            absent = [name for name in required if name not in found]
            if not absent:
                return delimiter, number, row
            missing = min(missing, absent, key=len)
    raise InputError(
        f"no column is named {' or '.join(missing)}. Add a header row that names {', '.join(required)}."
    )


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, 1):
            yield number, [cell.strip() for cell in row if cell or delimiter != " "]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV ({error}). Save it as CSV again.") from None


def _plain(head: str) -> str:
    return re.sub(r"[\s-]+", "_", head.lower().lstrip("#\ufeff "))
