"""Loads families.toml, and finds the family of a config."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any


@dataclass(frozen=True)
class Family:
    """What all models of one `model_type` share. families.toml explains the fields."""

    name: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    fixed: Sequence[str] = ()
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    modules: Mapping[str, str] = field(default_factory=dict)
    lacks: Mapping[str, str] = field(default_factory=dict)
    requires: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_experts(self) -> bool:
        """Returns whether its code has experts, which a config may still turn off."""
        return any(name.startswith("experts.") for name in self.defaults)


@cache
def families() -> Mapping[str, Family]:
    """Returns the family of each known `model_type`."""
    tables = tomllib.loads(files(__package__).joinpath("families.toml").read_text(encoding="utf-8"))
    return {
        model_type: _family(name, tables)
        for name, table in tables.items()
        if not name.startswith("_")
        for model_type in (name, *table.get("also", ()))
    }


def family_of_classes(classes: Iterable[str]) -> Family | None:
    """Returns the family that one of a config's `architectures`, such as LlamaForCausalLM, is named for."""
    stems = {re.split(r"For[A-Z]", name)[0].replace("_", "").lower() for name in classes}
    return next((each for name, each in families().items() if name.replace("_", "") in stems), None)


def _family(name: str, tables: Mapping[str, Any]) -> Family:
    table = {key: value for key, value in tables[name].items() if key != "also"}
    base = _family(table.pop("like"), tables) if "like" in table else Family()
    fixed = (*base.fixed, *table.pop("fixed", ()))
    merged = {
        part: {**getattr(base, part), **table.pop(part, {})}
        for part in ("keys", "modules", "lacks", "requires", "notes")
    }
    own = {f"{group}.{key}": value for group, values in table.items() for key, value in values.items()}
    return Family(name, {**base.defaults, **own}, fixed, **merged)
