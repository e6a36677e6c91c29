"""Maps configs to feature vectors, so that nearby vectors tend to have similar run times."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cktune.core.params import Value
from cktune.search.config_table import ConfigTable, Rows

Floats = NDArray[np.float64]

# The distance between two values of a switch, and between a power of two and another number.
# The whole range of a numeric parameter has length 1.
_SWITCH = 0.7
_POWER_OF_TWO = 1.3


class Features:
    """The feature vectors of the configs in a table."""

    def __init__(self, table: ConfigTable) -> None:
        self._codes = table.codes
        self._lookups = [
            _coordinates(listed, np.flatnonzero(np.bincount(column)))
            for listed, column in zip(table.values.values(), table.codes.T, strict=True)
        ]

    def of(self, rows: Rows) -> Floats:
        """Returns a matrix with the feature vector of each of `rows`."""
        return np.hstack([lookup[c] for lookup, c in zip(self._lookups, self._codes[rows].T, strict=True)])


def _coordinates(values: Sequence[Value], used: Rows) -> Floats:
    """Returns a row of features for each value of one parameter. Valid configs use only those at `used`."""
    is_value: Floats = (np.arange(len(values))[:, None] == used).astype(float)
    if len(used) <= 2:
        return is_value[:, 1:] * _SWITCH
    if any(isinstance(value, str) for value in values):
        return is_value * (_SWITCH / math.sqrt(2))
    numbers = np.array(values, float)
    # Use a log scale: tile sizes and thread counts matter by their ratios.
    logs = np.log2(numbers if numbers.min() > 0 else numbers - numbers.min() + 1)
    columns = [(logs - logs[used].min()) / np.ptp(logs[used])]
    # Mark the powers of two: 64 threads behave more like 128 than like 80.
    is_power = logs == np.round(logs)
    if numbers.min() > 0 and is_power[used].any() and not is_power[used].all():
        columns.append(is_power * _POWER_OF_TWO)
    return np.column_stack(columns)
