"""Words the configs of a table's rows so that they read with no legend, from the parameters' names alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from cktune.core.params import Config, Params, spell
from cktune.reporting.formats.columns import Column, row_names
from cktune.reporting.labels import one_line
from cktune.reporting.rows import Row

# Configs that take more than this are shown as differences.
_SHORT = 36
_LONGEST_VALUE = 40
_AXIS = re.compile(r"(?P<stem>.+)_(?P<axis>[mnk])(?P<number>\d*)", re.IGNORECASE)


class Listed(NamedTuple):
    """A row's config, and whose it is. `provider` may be empty where a table has only one."""

    provider: str
    config: Config


class ConfigText(NamedTuple):
    column: Column
    lines: list[str]
    """What goes under the table, so that every row's config is known in full."""


def listed(rows: Sequence[Row]) -> list[Listed]:
    return [Listed(row.study.provider, row.trial.config) for row in rows]


def ranked_configs(rows: Sequence[Row]) -> ConfigText:
    return against_the_first(listed(rows), row_names(rows))


def against_the_first(rows: Sequence[Listed], names: Sequence[str]) -> ConfigText:
    """Shows each config as its difference from its provider's first row, unless all are short."""
    if _is_short(text := varying_parameters(rows)):
        return text
    first: dict[str, int] = {}
    cells = []
    for index, (provider, config) in enumerate(rows):
        like = first.setdefault(provider, index)
        if like == index:
            cells.append(_spelled(config, config) if index else "(in full below)")
        else:
            cells.append(f"as #{names[like]}, but " * bool(like) + _difference(config, rows[like].config))
    return ConfigText(Column(f"differs from #{names[0]} in", cells, True), [f"#{names[0]}: {rows[0].config}"])


def against_the_usual(configs: Sequence[Config]) -> ConfigText:
    """Shows each config as its difference from the commonest values, unless all are short."""
    if _is_short(text := varying_parameters([Listed("", config) for config in configs])):
        return text
    names = dict.fromkeys(name for config in configs for name in config)
    counts = {name: Counter(config[name] for config in configs if name in config) for name in names}
    usual = Params({name: counts[name].most_common(1)[0][0] for name in names})
    cells = [_difference(config, usual) or "nothing" for config in configs]
    return ConfigText(Column("unusual in", cells, True), [f"The usual values: {usual}"])


def varying_parameters(rows: Sequence[Listed]) -> ConfigText:
    """Shows the parameters that vary within each provider, and all of them for a provider with one row."""
    shared = {
        provider: Params({k: v for k, v in first.items() if rest and all(c.get(k) == v for c in rest)})
        for provider, (first, *rest) in _by_provider(rows).items()
    }
    cells = [_difference(config, shared[provider]) for provider, config in rows]
    lines = [
        f"In every{f' {provider}' * (len(shared) > 1)} row: {values}"
        for provider, values in shared.items()
        if values
    ]
    return ConfigText(Column("config", cells, True), lines)


def _is_short(text: ConfigText) -> bool:
    return all(len(cell) <= _SHORT for cell in text.column.cells)


def _by_provider(rows: Sequence[Listed]) -> dict[str, list[Config]]:
    configs = defaultdict(list)
    for provider, config in rows:
        configs[provider].append(config)
    return configs


def _difference(config: Params, other: Params) -> str:
    changed = Params({name: value for name, value in config.items() if other.get(name) != value})
    absent = [f"{name}=-" for name in other if name not in config]
    return " ".join(filter(None, [_spelled(changed, config), *absent]))


def _spelled(shown: Params, config: Params) -> str:
    """Spells the parameters `shown` of `config`. Several of one M, N and K become `block=128x128x64`."""
    words = {name: f"{name}={one_line(spell(value), _LONGEST_VALUE)}" for name, value in shown.items()}
    # In reverse, so that an M which two tiles share goes with the first.
    for tile, axes in reversed(_tiles(tuple(config))):
        if sum(name in shown for name in axes) > 1 and all(type(config[name]) is int for name in axes):
            joined = f"{tile}={'x'.join(str(config[name]) for name in axes)}"
            words |= {name: joined for name in axes if name in shown}
    return " ".join(dict.fromkeys(words.values()))


@cache
def _tiles(names: tuple[str, ...]) -> list[tuple[str, tuple[str, str, str]]]:
    """Returns each tile's name with those of its M, N and K. `block0` has `block_m0` or else `block_m`."""
    axes = {
        (match["stem"], match["axis"].lower(), match["number"]): match.string
        for match in filter(None, map(_AXIS.fullmatch, names))
    }
    tiles = []
    for (stem, axis, number), n in axes.items():
        m, k = axes.get((stem, "m", number)) or axes.get((stem, "m", "")), axes.get((stem, "k", number))
        if axis == "n" and m and k and stem + number not in names:
            tiles.append((stem + number, (m, n, k)))
    return tiles
