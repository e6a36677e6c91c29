"""Stores a sequence of configs in a few bytes each, so that a million fit in memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Self, overload

import numpy as np
from numpy.typing import NDArray

from cktune.core.params import Config, Value

Rows = NDArray[np.intp]

_CHUNK = 4096


class ConfigTable(Sequence[Config]):
    """A sequence of configs. Row i of `codes` holds the index in `values` of each value of config i."""

    def __init__(self, values: Mapping[str, Sequence[Value]], codes: NDArray[np.unsignedinteger]) -> None:
        self.values = values
        self.codes = codes
        self._code_of = {name: {v: code for code, v in enumerate(listed)} for name, listed in values.items()}

    @classmethod
    def of(cls, configs: Sequence[Config]) -> "Self | ConfigTable":
        """Returns `configs` as a table, without a copy if it is one already."""
        if isinstance(configs, ConfigTable):
            return configs
        values = {name: list(dict.fromkeys(config[name] for config in configs)) for name in configs[0]}
        table = cls(values, np.empty((len(configs), len(values)), np.uint32))
        table.codes[:] = [table.encode(config) for config in configs]
        return table

    def encode(self, config: Config) -> list[int]:
        """Returns the codes of a config's values."""
        return [codes[config[name]] for name, codes in self._code_of.items()]

    def row_of(self, config: Config) -> int | None:
        """Returns the index of `config`, or None if it is not in the table."""
        try:
            rows = self._find(np.array([self.encode(config)], np.uint64))
        except KeyError:
            return None
        return int(rows[0]) if len(rows) and len(config) == len(self.values) else None

    def neighbours(self, rows: Iterable[int]) -> Rows:
        """Returns the rows that differ from one of `rows` in at most one parameter."""
        columns = np.repeat(np.arange(len(self.values)), [len(listed) for listed in self.values.values()])
        changes = [code for listed in self.values.values() for code in range(len(listed))]
        variants = np.repeat(self.codes[list(rows)][:, None].astype(np.uint64), len(columns), axis=1)
        variants[:, np.arange(len(columns)), columns] = changes
        return np.unique(self._find(variants.reshape(-1, len(self.values))))

    def __len__(self) -> int:
        return len(self.codes)

    @overload
    def __getitem__(self, index: int) -> Config: ...
    @overload
    def __getitem__(self, index: slice) -> "ConfigTable": ...
    def __getitem__(self, index: int | slice) -> "Config | ConfigTable":
        if isinstance(index, slice):
            return ConfigTable(self.values, self.codes[index])
        return self._decode(self.codes[index].tolist())

    def __iter__(self) -> Iterator[Config]:
        for start in range(0, len(self), _CHUNK):
            yield from map(self._decode, self.codes[start : start + _CHUNK].tolist())

    def __contains__(self, config: object) -> bool:
        return isinstance(config, Config) and self.row_of(config) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def _decode(self, codes: list[int]) -> Config:
        return Config({name: listed[c] for (name, listed), c in zip(self.values.items(), codes, strict=True)})

    def _find(self, wanted: NDArray[np.uint64]) -> Rows:
        """Returns the row of each encoded config in `wanted` that is in the table."""
        multipliers, keys, order = self._index
        if not len(keys):
            return order
        rows = order[np.minimum(keys.searchsorted(wanted @ multipliers), len(keys) - 1)]
        found: Rows = rows[(self.codes[rows] == wanted).all(axis=1)]
        return found

    @cached_property
    def _index(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64], Rows]:
        # Keys are 64-bit hashes: a mixed-radix number overflows for a union of very different products.
        multipliers = np.random.default_rng(0).integers(2**64, size=len(self.values), dtype=np.uint64)
        keys = np.zeros(len(self), np.uint64)
        for column, multiplier in zip(self.codes.T, multipliers, strict=True):
            keys += column.astype(np.uint64) * multiplier
        order = np.argsort(keys)
        return multipliers, keys[order], order
