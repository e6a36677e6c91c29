"""Reads sizes as users type them: `128x4096`, `m=128,n=4k`, `1..3000x8192`."""

import itertools
import math
from collections.abc import Mapping, Sequence

from cktune.core.errors import InputError, known_name
from cktune.core.size_syntax import cells_by_name, cells_in_order, read_ends, split_sizes

MAX_SIZES = 10_000

Size = dict[str, int]


def parse_sizes(words: Sequence[str], dimensions: Sequence[str]) -> list[Size]:
    """Returns the sizes in `words`, in order and without repeats."""
    axes = [_axes(text, dimensions) for word in words for text in split_sizes(word)]
    if (count := sum(math.prod(map(len, product)) for product in axes)) > MAX_SIZES:
        raise InputError(f"That is {count:,} sizes, and the limit is {MAX_SIZES:,}. Narrow the ranges.")
    unique = dict.fromkeys(size for product in axes for size in itertools.product(*product))
    if not unique:
        raise InputError(f"No size was given. Write one as {'x'.join(dimensions).upper()}.")
    return [dict(zip(dimensions, size, strict=True)) for size in unique]


def spell_size(values: Mapping[str, object], dimensions: Sequence[str]) -> str:
    """Returns a size as text, such as `m=128 n=4096`."""
    return " ".join(f"{name}={values[name]}" for name in dimensions)


def _axes(text: str, dimensions: Sequence[str]) -> list[list[int]]:
    """Returns the values that one typed size gives to each dimension."""
    if "=" in text:
        cells = _by_name(text, dimensions)
    else:
        cells = cells_in_order(text)
        if len(cells) != len(dimensions):
            form = " x ".join(dimensions)
            raise InputError(
                f"Size {text!r} has {len(cells)} dimensions, and needs {len(dimensions)}: {form}."
            )
    try:
        return [_values(name, cell) for name, cell in zip(dimensions, cells, strict=True)]
    except InputError as error:
        raise InputError(f"In size {text!r}, {error}") from None


def _by_name(text: str, dimensions: Sequence[str]) -> list[str]:
    cells = {known_name("dimension", name, dimensions): cell for name, cell in cells_by_name(text).items()}
    if missing := [name for name in dimensions if name not in cells]:
        raise InputError(
            f"Size {text!r} lacks {', '.join(missing)}. Join its dimensions with commas, not spaces."
        )
    return [cells[name] for name in dimensions]


def _values(name: str, cell: str) -> list[int]:
    """Expands a range: its start, each doubling of that below its end, then its end."""
    start, end = read_ends(name, cell)
    return [*itertools.takewhile(end.__gt__, (start << shift for shift in itertools.count())), end]
