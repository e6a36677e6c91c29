"""Configs as points, placed so that those which are close together tend to run alike."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cktune.core.params import Value
from cktune.search.config_table import ConfigTable, Rows

Floats = NDArray[np.float64]

# Distances, where a numeric parameter's whole range is 1.
_SWITCH = 0.7
_POWER_OF_TWO = 1.3


class Features:
    def __init__(self, table: ConfigTable) -> None:
        self._codes = table.codes
        self._lookups = [
            _coordinates(listed, np.flatnonzero(np.bincount(column)))
            for listed, column in zip(table.values.values(), table.codes.T, strict=True)
        ]

    def of(self, rows: Rows) -> Floats:
        return np.hstack([lookup[c] for lookup, c in zip(self._lookups, self._codes[rows].T, strict=True)])


def _coordinates(values: Sequence[Value], used: Rows) -> Floats:
    """A row for each of one parameter's values. Only those at `used` occur in a valid config."""
    is_value: Floats = (np.arange(len(values))[:, None] == used).astype(float)
    if len(used) <= 2:
        return is_value[:, 1:] * _SWITCH
    if any(isinstance(value, str) for value in values):
        return is_value * (_SWITCH / math.sqrt(2))
    numbers = np.array(values, float)
    # Tiles and thread counts act by their ratios.
    logs = np.log2(numbers if numbers.min() > 0 else numbers - numbers.min() + 1)
    columns = [(logs - logs[used].min()) / np.ptp(logs[used])]
    # 64 threads have more in common with 128 than with 80.
    whole = logs == np.round(logs)
    if numbers.min() > 0 and whole[used].any() and not whole[used].all():
        columns.append(whole * _POWER_OF_TWO)
    return np.column_stack(columns)
