"""Looks up a model's properties, in its config and then in its family, and records each default taken."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cktune.core.errors import InputError
from cktune.core.size_syntax import whole_number
from cktune.workloads.models.families.family import Family, families, family_of_classes
from cktune.workloads.models.families.properties import PROPERTIES, ROPE_KEYS, TOPICS, UNDERSTOOD
from cktune.workloads.models.keys import Keys, flag, missing

OMITTED = object()

_ROPES = ("rope_parameters", "rope_scaling")


@dataclass(frozen=True)
class Config:
    """The keys of a language model's config. A property is read only when something asks for it.

    As in transformers, an omitted key has the family's default, and a null number has none. The `fallback` of
    each method is for a property that then has no value.
    """

    keys: Keys
    model_type: str
    family: Family
    doubt: str = ""
    """Why the family is a guess, as a sentence. It is empty for a known model."""
    defaulted: dict[str, object] = field(default_factory=dict)
    """The value of each property that was asked for, and that the config does not give."""

    def with_keys(self, keys: Keys) -> "Config":
        """Returns the config as a layer that changes some keys sees it."""
        return replace(self, keys={**self.keys, **keys})

    def spellings(self, name: str) -> Sequence[str]:
        return self.family.keys.get(name, PROPERTIES[name].keys.split())

    def key(self, path: str) -> Any:
        """Returns the value of a key, in which a dot leads into an object, or else OMITTED."""
        value: Any = self.keys
        for part in path.split("."):
            value = value.get(part, OMITTED) if isinstance(value, dict) else OMITTED
        return value

    def has(self, name: str) -> bool:
        """Returns whether the config or its family gives the property a value."""
        return self._find(name)[1] is not None

    def get(self, name: str, fallback: object = None) -> tuple[str, Any]:
        """Returns the key to name in an error, and the property's value."""
        key, value = self._find(name)
        if value is None and (value := fallback) is None:
            raise missing(self.spellings(name))
        if key is None:
            self.defaulted.setdefault(name, value)
        return key or name, value

    def number(self, name: str, fallback: int | None = None, minimum: int = 1) -> int:
        return whole_number(*self.get(name, fallback), minimum)

    def numbers(self, name: str, fallback: int | None = None, minimum: int = 1) -> list[int]:
        """Returns the values of a property that may be a list, with one for each layer or modality."""
        key, value = self.get(name, fallback)
        return [whole_number(key, each, minimum) for each in (isinstance(value, list) and value) or [value]]

    def real(self, name: str, fallback: float) -> float:
        key, value = self.get(name, fallback)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise InputError(f"{key} must be a number that is not negative, not {value!r:.60}.")
        return float(value)

    def flag(self, name: str, *, fallback: bool) -> bool:
        key, value = self.get(name, fallback)
        return flag({key: value}, key, default=fallback)

    def word(self, name: str, fallback: str) -> str:
        return str(self.get(name, fallback)[1]).strip().lower()

    def items(self, name: str) -> list[Any]:
        """Returns a property that is a list, or an empty list."""
        key, value = self.get(name, [])
        if not isinstance(value, list):
            raise InputError(f"{key} must be a list, not {value!r:.60}.")
        return value

    def assumptions(self) -> Iterator[str]:
        """Yields a sentence for each guess among the properties that were asked for so far."""
        if not self.doubt:
            return
        yield self.doubt
        for name, value in self.defaulted.items():
            if (each := PROPERTIES[name]).listed or (name in self.family.defaults and each.keys):
                key = "".join(f" ({key})" for key in self.spellings(name)[:1])
                spelled = {True: "yes", False: "no"}[value] if isinstance(value, bool) else value
                yield f"Assumed for {each.meaning}{key}: {spelled}."
        for key, value in _unknown_keys(self.keys):
            yield f"The key {key} = {json.dumps(value):.60} is not understood, and is ignored."

    def default_notes(self) -> Iterator[str]:
        """Yields a sentence on the sizes that a known family has supplied so far."""
        sizes = [
            f"{self.spellings(name)[0]}={value}"
            for name, value in self.defaulted.items()
            if PROPERTIES[name].size and self.has(name)
        ]
        if sizes and not self.doubt:
            yield f"What the config omits has {self.family.name}'s default: {', '.join(sizes)}."

    def _find(self, name: str) -> tuple[str | None, Any]:
        """Returns the config's key for a property, if it has one, and the value, or None."""
        keys = () if name in self.family.fixed else self.spellings(name)
        given = {key: value for key in keys if (value := self.key(key)) is not OMITTED}
        stated = ((key, value) for key, value in given.items() if value is not None)
        default = self.family.defaults.get(name)
        # A null turns a number or a flag off, but chooses nothing among names.
        return next(stated, (None, None if given and not isinstance(default, str) else default))


def identify(keys: Keys, outer: Keys | None) -> Config:
    """Returns the config with its family. `outer` is the multimodal config that holds it, if any."""
    model_type = str(keys.get("model_type") or (outer or {}).get("model_type") or "").strip().lower()
    family, doubt = families().get(model_type), ""
    unknown = f"The model_type {model_type!r} is unknown"
    if not family and isinstance(classes := keys.get("architectures"), list):
        family = family_of_classes(map(str, classes))
        doubt = f"{unknown}, so it is read as a {family.name}, after its architectures." if family else ""
    if family and not family.has_experts and any(map(keys.get, PROPERTIES["experts.count"].keys.split())):
        family, unknown = None, f"{unknown} with experts"
    if not family:
        return Config(keys, model_type, Family(), f"{unknown}, so its keys are read by their usual names.")
    if outer is None:
        # Only a nested config leaves out its main size. Any other without it is not a model's config.
        family = replace(family, defaults={k: v for k, v in family.defaults.items() if k != "model.hidden"})
    return Config(keys, model_type, family, doubt)


def _unknown_keys(keys: Keys, path: str = "") -> Iterator[tuple[str, object]]:
    """Yields each key about experts, rotary embedding or quantisation that nothing reads."""
    for key, value in keys.items():
        name = f"{path}{key}"
        if isinstance(value, dict) and (name not in UNDERSTOOD or name in _ROPES):
            yield from _unknown_keys(value, f"{name}.")
        elif name in UNDERSTOOD or (path.startswith(_ROPES) and key in ROPE_KEYS):
            continue
        elif value is not None and TOPICS.search(name.lower()):
            yield name, value
