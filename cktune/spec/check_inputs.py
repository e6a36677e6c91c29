"""Helpers for an operator's check inputs. They make a problem of one row as well covered as a large one."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from cktune.core.plan import ceil_div
from cktune.spec.tensor import Array

# A row is probed every this many columns, the narrowest wave, but at no fewer or more places than these.
_COLUMNS_APART, _FEWEST_PLACES, _MOST_PLACES = 32, 16, 61
_WIDEST_VECTOR = 16


@dataclass(frozen=True)
class TableRows:
    """Some rows far down a lookup table. The rows before them are allocated, but must not be read."""

    first_row: int
    values: Array


def spread_columns(cols: int, per_case: int, rng: Generator) -> Array:
    """Returns `per_case` columns for each of several cases. Together they lie evenly from first to last."""
    places = min(max(cols // _COLUMNS_APART, _FEWEST_PLACES), _MOST_PLACES, cols)
    count = ceil_div(places, per_case) * per_case
    columns = np.linspace(0, cols - 1, count).round().astype(int)
    # Even steps might always meet the same element of a vector.
    columns[1:-1] += rng.integers(min(_WIDEST_VECTOR, ceil_div(cols, count)), size=max(count - 2, 0))
    return rng.permutation(columns.clip(max=cols - 1)).reshape(-1, per_case)


def at_least_rows(array: Array, rows: int) -> Array:
    """Returns a copy of `array`, repeated whole until it has `rows` rows or more."""
    return np.concatenate([array] * ceil_div(rows, len(array)))


def as_cases(name: str, array: Array, like: Array) -> list[dict[str, Array]]:
    """Cuts what `at_least_rows` made into cases for the input `name`, each the size of `like`."""
    return [{name: part} for part in np.split(array, len(array) // len(like))]


def without_subnormals(values: Array) -> Array:
    """Zeroes what is subnormal in fp16, as gfx90a's matrix cores would."""
    return np.where(np.abs(values) < 2**-14, 0, values)


def scattered(shape: tuple[int, ...], rng: Generator) -> Array:
    """Draws factors from 1/2 to 2, so that a neighbour's scale is far from right."""
    return np.exp2(rng.uniform(-1, 1, shape)).astype(np.float32)
