"""Reads problems from a CSV file: a row each, with columns by name."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from cktune.core.errors import CktuneWarning, InputError, known_name
from cktune.core.params import Problem
from cktune.core.size_syntax import whole_number
from cktune.spec import quantization
from cktune.spec.operator import Operator
from cktune.spec.problem import UnsupportedError, make_problem, read_dtype
from cktune.spec.sizes import MAX_SIZES
from cktune.store.files import read_text
from cktune.workloads.tables import aiter
from cktune.workloads.tables.csv import Cell, read_rows

MAX_FILE_MIB = 16

_MAX_ROWS_LISTED = 12


def read_size_table(
    operator: Operator,
    path: Path,
    dtype: object = None,
    options: Mapping[str, object] | None = None,
    skip_reason: Callable[[Problem], str | None] = lambda _: None,
) -> list[Problem]:
    """Returns the distinct problems in a table, and warns about rows that cannot run.

    `dtype` and `options` override the table's columns, and `quant` replaces a row's whole format.
    `skip_reason` says why to skip a row that the operator itself can run.
    """
    is_moe = operator.name == aiter.OPERATOR
    names = (*operator.dimensions, "dtype", *(option.name for option in operator.options))
    is_gemm = operator.name == "gemm" and not operator.file_digest
    columns = {name.lower(): name for name in names}
    columns |= aiter.COLUMNS if is_moe else aiter.GEMM_COLUMNS if is_gemm else {}
    problems: dict[Problem, None] = {}
    skipped: dict[str, list[int]] = defaultdict(list)
    differing: dict[str, list[int]] = defaultdict(list)
    replaced = _replaced_columns(operator, options or {})
    with _open_table(path, columns, operator.dimensions) as table:
        for number, cells in table:
            if is_moe:
                if reason := aiter.skip_reason(cells):
                    skipped[reason].append(number)
                    continue
                cells = aiter.translate(cells, number)
            elif is_gemm:
                cells = aiter.translate_gemm(cells)
            cells = {name: cell for name, cell in cells.items() if name not in replaced}
            size, row_dtype, row_options = _read_row(operator, number, cells)
            try:
                problem = make_problem(operator, size, dtype or row_dtype, {**row_options, **(options or {})})
                if reason := skip_reason(problem):
                    skipped[reason].append(number)
                    continue
                problems[problem] = None
                if not replaced and (difference := aiter.difference(cells)):
                    differing[difference].append(number)
            except UnsupportedError as unsupported:
                skipped[unsupported.reason].append(number)
    notes = [f"{_list_rows(rows)}, since {reason}" for reason, rows in skipped.items()]
    if not problems:
        cause = f"no row can run. Skipped {notes[0]}" if notes else "there is no row below the header"
        raise InputError(f"{path}: {cause}. Add a size that {operator.name} takes.")
    for note in notes:
        warnings.warn(f"{path}: skipped {note}.", CktuneWarning, stacklevel=2)
    for difference, rows in differing.items():
        warnings.warn(f"{path}: tuning {_list_rows(rows)} {difference}.", CktuneWarning, stacklevel=2)
    return list(problems)


def read_dimensions(path: Path, dimensions: Sequence[str]) -> set[tuple[int, ...]]:
    """Returns the sizes in a table, whatever its other columns hold."""
    with _open_table(path, {name.lower(): name for name in dimensions}, dimensions) as table:
        return {tuple(_read_size(dimensions, number, cells).values()) for number, cells in table}


@contextmanager
def _open_table(
    path: Path, columns: Mapping[str, str], required: Sequence[str]
) -> Iterator[list[tuple[int, dict[str, Cell]]]]:
    """Gives a table's numbered rows, and adds its path to any error in reading them."""
    text = read_text(path, "size table", MAX_FILE_MIB)
    try:
        rows = list(islice(read_rows(text, columns, required), MAX_SIZES + 1))
        if len(rows) > MAX_SIZES:
            raise InputError(f"it has over {MAX_SIZES:,} rows, which is the limit. Split it.")
        yield rows
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _replaced_columns(operator: Operator, options: Mapping[str, object]) -> list[str]:
    """Returns the columns that describe a row's format, if `options` choose another."""
    known = [option.name for option in operator.options]
    given = [known_name(f"{operator.name} option", name, known) for name in options]
    return [option.name for option in quantization.OPTIONS] if "quant" in given else []


def _read_row(
    operator: Operator, number: int, cells: Mapping[str, Cell]
) -> tuple[dict[str, int], str | None, dict[str, object]]:
    """Returns a row's size, dtype and options. An error names the row and the column."""
    size = _read_size(operator.dimensions, number, cells)
    options, dtype = dict[str, object](), None
    for option in operator.options:
        if cell := cells.get(option.name):
            with _naming(number, cell):
                options[option.name] = option.read(cell.number)
    if cell := cells.get("dtype"):
        with _naming(number, cell):
            dtype = read_dtype(operator, cell.text)
    return size, dtype, options


def _read_size(dimensions: Sequence[str], number: int, cells: Mapping[str, Cell]) -> dict[str, int]:
    size = {}
    for name in dimensions:
        if name not in cells:
            raise InputError(
                f"row {number}, column {name}: the cell is empty. Fill it in, or delete the row."
            )
        with _naming(number, cells[name]):
            size[name] = whole_number(name, cells[name].number)
    return size


@contextmanager
def _naming(number: int, cell: Cell) -> Iterator[None]:
    """Adds a cell's row and column to an error in reading it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"row {number}, column {cell.column}: {error}") from None


def _list_rows(rows: list[int]) -> str:
    more = f" and {len(rows) - _MAX_ROWS_LISTED} more" if len(rows) > _MAX_ROWS_LISTED else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_MAX_ROWS_LISTED]))}{more}"
