"""Names a model's linear layers as its checkpoint does, and matches them against a config's patterns."""

import fnmatch
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from cktune.core.errors import InputError
from cktune.workloads.models.keys import Keys

T = TypeVar("T")

# What comes before `layers`. A config lists names under one of these, most often the first.
_ROOTS = ("model.", "model.language_model.", "language_model.model.", "backbone.", "")
_NEGATION = re.compile(r"\(\?<?!")
_LISTED_EXPERTS = re.compile(r"layers\.[\d*]+\.((?:\w+\.)?experts)\b")


@dataclass(frozen=True)
class Modules:
    """The names, within a layer, that each of its parts may have. The likeliest is first."""

    parts: Mapping[str, Sequence[str]]
    """The modules that hold the linear layers of each part."""
    experts_up: Sequence[str]
    experts_down: Sequence[str]


def find_modules(own: Mapping[str, str], quantization: Keys) -> Modules:
    """Returns the modules' names, given the family's `own`. The experts are where the config lists them."""

    def names(part: str, *usual: str) -> list[str]:
        return [own[part], *usual] if part in own else list(usual)

    block = own.get("block", "mlp")
    listed = _LISTED_EXPERTS.search(json.dumps(quantization))
    experts = listed[1] if listed else f"{block}.experts"
    # An expert's matrices are modules of their own, or stacked with those of the other experts.
    up, down = (
        ([], []) if "sparse" in block else (["0.up_proj", "gate_up_proj"], ["0.down_proj", "down_proj"])
    )
    return Modules(
        parts={
            "attention": names("attention", "self_attn"),
            "mixer": names("mixer"),
            "mlp": list(dict.fromkeys(("mlp", block))),
            "shared_experts": names("shared_experts", f"{block}.shared_experts", f"{block}.shared_expert"),
            "block": [block],
        },
        experts_up=[f"{experts}.{name}" for name in (*up, "0.w1")],
        experts_down=[f"{experts}.{name}" for name in (*down, "0.w2")],
    )


def full_names(layer: int, names: Sequence[str]) -> list[str]:
    return [f"{root}layers.{layer}.{name}" for root in _ROOTS for name in names]


class Patterns(Generic[T]):
    """Gives a value to each module that a pattern covers.

    A pattern is a regular expression after `re:`, has shell wildcards, or is whole parts of a dotted name:
    `gate` covers `mlp.gate` but not `gate_proj`. A plain name counts first, and then the earliest pattern.
    """

    def __init__(self, patterns: Iterable[tuple[str, T]] = ()) -> None:
        # Some configs list every matrix of every expert, so plain names are looked up rather than tried.
        self._plain: dict[str, T] = {}
        self._expressions: list[tuple[re.Pattern[str], T]] = []
        self._written: dict[re.Pattern[str], str] = {}
        for pattern, value in patterns:
            if pattern.startswith("re:") or "*" in pattern:
                self._expressions.append((regex := _compile(pattern), value))
                if pattern.startswith("re:"):
                    self._written[regex] = pattern
            else:
                self._plain[pattern.removesuffix(".weight").rstrip(".")] = value

    def values(self) -> list[T]:
        return [*self._plain.values(), *(value for _, value in self._expressions)]

    def find(self, names: Sequence[str]) -> T | None:
        """Returns the value for the module that has one of these names, or None."""
        for name in names:
            parts = name.split(".")
            for length in range(len(parts), 0, -1):
                for start in range(len(parts) - length + 1):
                    if (run := ".".join(parts[start : start + length])) in self._plain:
                        return self._plain[run]
        return next((value for regex, value in self._expressions if _covers(regex, names)), None)

    def doubts(self, names: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yields each regular expression whose answer rests on a guessed module name, and that name."""
        for regex, pattern in self._written.items():
            matched = list(filter(regex.match, names))
            if 0 < len(matched) < len(names):
                if _NEGATION.search(regex.pattern):
                    yield pattern, names[0]
                elif names[0] not in matched:
                    yield pattern, matched[0]


def _covers(regex: re.Pattern[str], names: Sequence[str]) -> bool:
    # An expression for what a name lacks also matches spellings that the model does not have.
    return any(map(regex.match, names[:1] if _NEGATION.search(regex.pattern) else names))


def _compile(pattern: str) -> re.Pattern[str]:
    if not pattern.startswith("re:"):
        return re.compile(f"{fnmatch.translate(pattern)}|{fnmatch.translate(f'{pattern}.*')}")
    try:
        return re.compile(expression := pattern.removeprefix("re:"))
    except re.error as error:
        raise InputError(f"{expression!r} is not a regular expression: {error}.") from None
