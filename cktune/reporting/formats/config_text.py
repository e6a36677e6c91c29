"""Words the configs of a table's rows so that they read with no legend, from the parameters' names alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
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


def ranked_configs(ranked: Sequence[Row]) -> ConfigText:
    """Shows each config as its difference from its provider's first row, unless all are short."""
    rows, names = listed(ranked), row_names(ranked)
    if short := _if_short(rows):
        return short
    first: dict[str, int] = {}
    cells = []
    for index, (provider, config) in enumerate(rows):
        like = first.setdefault(provider, index)
        if like == index:
            cells.append(_spelled(config, config) if index else "(in full below)")
        else:
            cells.append(f"as #{names[like]}, but " * bool(like) + _difference(config, rows[like].config))
    return ConfigText(Column(f"differs from #{names[0]} in", cells, True), [f"#{names[0]}: {rows[0].config}"])


def against_the_usual(rows: Sequence[Listed]) -> ConfigText:
    """Shows each config as its difference from its provider's commonest values, unless all are short."""
    if short := _if_short(rows):
        return short
    usual = {}
    for provider, configs in _by_provider(rows).items():
        names = dict.fromkeys(name for config in configs for name in config)
        counts = {name: Counter(config[name] for config in configs if name in config) for name in names}
        usual[provider] = Params({name: counts[name].most_common(1)[0][0] for name in names})
    cells = [_difference(config, usual[provider]) or "nothing" for provider, config in rows]
    lines = [f"Usual{f' for {name}' * (len(usual) > 1)}: {values}" for name, values in usual.items()]
    return ConfigText(Column("differs from the usual in", cells, True), lines)


def _if_short(rows: Sequence[Listed]) -> ConfigText | None:
    """Shows the parameters that vary within each provider, or returns None if a row's are too long."""
    shared = {
        provider: Params({k: v for k, v in first.items() if rest and all(c.get(k) == v for c in rest)})
        for provider, (first, *rest) in _by_provider(rows).items()
    }
    cells = []
    for provider, config in rows:
        cells.append(_difference(config, shared[provider], mark_absent=False))
        if len(cells[-1]) > _SHORT:
            return None
    lines = [
        f"In every{f' {provider}' * (len(shared) > 1)} row: {values}"
        for provider, values in shared.items()
        if values
    ]
    return ConfigText(Column("config", cells, True), lines)


def _by_provider(rows: Sequence[Listed]) -> dict[str, list[Config]]:
    configs = defaultdict(list)
    for provider, config in rows:
        configs[provider].append(config)
    return configs


def _difference(config: Params, other: Params, *, mark_absent: bool = True) -> str:
    changed = Params({name: value for name, value in config.items() if other.get(name) != value})
    absent = [f"{name}=-" for name in other if mark_absent and name not in config]
    return " ".join(filter(None, [_spelled(changed, config), *absent]))


def _spelled(shown: Params, config: Params) -> str:
    """Spells the parameters `shown` of `config`. Several of one M, N and K become `block=128x128x64`."""
    tiles: dict[str, dict[str, str]] = defaultdict(dict)
    for name in config if len(shown) > 1 else ():
        if (match := _AXIS.fullmatch(name)) and type(config[name]) is int:
            tiles[match["stem"] + match["number"]][match["axis"].lower()] = name
    words = {name: f"{name}={one_line(spell(value), _LONGEST_VALUE)}" for name, value in shown.items()}
    for tile, axes in tiles.items():
        if len(axes) == 3 and tile not in config and sum(name in shown for name in axes.values()) > 1:
            joined = f"{tile}={'x'.join(str(config[axes[axis]]) for axis in 'mnk')}"
            words |= {name: joined for name in axes.values() if name in shown}
    return " ".join(dict.fromkeys(words.values()))
