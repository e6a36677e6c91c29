"""Finds the header and the rows of a table, as spreadsheets and people write it."""

import csv
import difflib
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from cktune.core.errors import CktuneWarning, InputError

_DELIMITERS = ",;\t| "
# The header must be within this many lines of the top, below any titles and notes.
_HEADER_LINES = 50
_HEADINGS_SPELL_CHECKED = 1000
_THOUSANDS_SEPARATORS = ",.' \xa0\u202f"
_ZERO_FRACTIONS = (".0", ",0", ".00", ",00")
_SCIENTIFIC = re.compile(r"\d([.,]\d{1,20})?e\+?\d\d?", re.IGNORECASE)
# What a spreadsheet writes for a formula that failed, or a number too wide for its column.
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z0-9/_]*[!?]?|##+")


@dataclass(frozen=True)
class Cell:
    column: str
    """The column's name, as the header spells it."""
    text: str

    @property
    def number(self) -> str:
        """Returns a formatted whole number in plain digits, and any other text as it is.

        - `4.096E+03` is 4096. `4.10E+03` is refused, since it does not show its last digit.
        - `4096.0` and `4096,00` lose their one or two zero decimals.
        - `4,096` and `4.096` are 4096, since sizes are whole. `4.000` could also be 4, and is refused.
        """
        text = self.text
        if _SCIENTIFIC.fullmatch(text):
            value = Decimal(text.replace(",", "."))
            if int(value.as_tuple().exponent) > 0:
                raise InputError(f"{text!r} may have been rounded. Format the column as whole numbers.")
            return f"{value.normalize():f}"
        if text.endswith((".000", ",000")) and len(digits := _ungroup(text)) == len(text) - 1:
            raise InputError(f"{text!r} could be {digits[:-3]} or {digits}. Write it in plain digits.")
        for zeros in _ZERO_FRACTIONS:
            if text.endswith(zeros) and (whole := text.removesuffix(zeros))[-1:].isdecimal():
                return _ungroup(whole)
        return _ungroup(text)


def _ungroup(text: str) -> str:
    """Removes thousands separators from `text` if formatting its digits puts them in the same places."""
    for separator in _THOUSANDS_SEPARATORS:
        digits = text.replace(separator, "")
        if digits.isdecimal() and f"{Decimal(digits):,}".replace(",", separator) == text:
            return digits
    return text


def read_rows(
    text: str, columns: Mapping[str, str], required: Sequence[str]
) -> Iterator[tuple[int, dict[str, Cell]]]:
    """Yields each data row's number, and its non-empty cells by our name for their column.

    `columns` maps each known heading to our name for it. Comments, empty rows and repeats of the header are
    skipped.
    """
    delimiter, header_row, headings = _find_header(text, columns, required)
    header = list(map(_normalise, headings))
    names = list(map(columns.get, header))
    for name in filter(None, names):
        repeated = [heading for heading, other in zip(headings, names, strict=True) if other == name]
        if len(repeated) > 1:
            raise InputError(f"the columns {' and '.join(map(repr, repeated))} both give {name}. Keep one.")
    _warn_of_misspellings(header, columns)
    for number, row in _rows(text, delimiter):
        if number <= header_row or _is_comment(row, names) or list(map(_normalise, row)) == header:
            continue
        # With spaces as the delimiter, a missing cell would silently shift the rest to other columns.
        if any(row[len(headings) :]) or (delimiter == " " and 0 < len(row) < len(headings)):
            raise InputError(
                f"row {number} has {len(row)} cells, and the header has {len(headings)}. "
                "Look for a thousands separator or a missing cell."
            )
        cells = {
            name: Cell(heading, cell)
            for heading, name, cell in zip(headings, names, row, strict=False)
            if name and cell
        }
        if cells:
            yield number, cells


def _warn_of_misspellings(header: Sequence[str], columns: Mapping[str, str]) -> None:
    """Warns of each ignored column whose heading is nearly that of one that the table lacks."""
    given = set(map(columns.get, header))
    absent = [heading for heading, name in columns.items() if name not in given]
    for heading in dict.fromkeys(header[:_HEADINGS_SPELL_CHECKED]):
        if heading not in columns and (near := difflib.get_close_matches(heading, absent, 1, cutoff=0.8)):
            message = f"The table's column {heading!r} is ignored. Did you mean {near[0]!r}?"
            warnings.warn(message, CktuneWarning, stacklevel=2)


def _is_comment(row: Sequence[str], names: Sequence[str | None]) -> bool:
    """Returns whether a row is a comment.

    A row that starts with # is one, unless it has a cell for every column and the # belongs to a label in an
    ignored column or to a spreadsheet error such as `#REF!`.
    """
    if not row or not row[0].startswith("#"):
        return False
    whole = len(row) == len(names) and any(row[1:])
    return not (whole and (names[0] is None or _SPREADSHEET_ERROR.fullmatch(row[0])))


def _find_header(
    text: str, columns: Mapping[str, str], required: Sequence[str]
) -> tuple[str, int, list[str]]:
    """Returns the delimiter, and the header's row number and cells.

    The header is the first row that names every `required` column. The delimiter is the first of
    `_DELIMITERS` that gives such a row.
    """
    missing = list(required)
    top = "\n".join(text.split("\n", _HEADER_LINES)[:_HEADER_LINES])
    for delimiter in _DELIMITERS:
        for number, row in _rows(top, delimiter):
            found = {columns.get(_normalise(heading)) for heading in row}
            absent = [name for name in required if name not in found]
            if not absent:
                return delimiter, number, row
            missing = min(missing, absent, key=len)
    raise InputError(
        f"no column is named {' or '.join(missing)}. Add a header row that names {', '.join(required)}."
    )


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's number and its stripped cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, 1):
            yield number, [cell.strip() for cell in row if cell or delimiter != " "]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV ({error}). Save it as CSV again.") from None


def _normalise(heading: str) -> str:
    """Returns a heading in the form of our names: `x_stride` for `# X Stride`."""
    return re.sub(r"[\s-]+", "_", heading.lower().lstrip("#\ufeff "))
