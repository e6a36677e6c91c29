"""Reads a sweep file: a union of products of parameter values."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cktune.core.errors import InputError, unknown
from cktune.core.params import Config, Problem, Value
from cktune.spec.operator import Implementation, Operator
from cktune.spec.problem import read_dtype
from cktune.store.files import read_text

MAX_FILE_MIB = 1

_ONE_OR_MORE = BeforeValidator(lambda given: given if isinstance(given, list) else [given])
_Values = Annotated[list[Value], _ONE_OR_MORE]
_Words = Annotated[list[str], _ONE_OR_MORE]


class Precompiled(BaseModel):
    """The `[precompiled]` table: which kernels `cktune build --into` ships."""

    model_config = ConfigDict(extra="forbid")

    kernels: int
    """How many kernels to ship for each set of options."""
    baselines: _Words
    """Sizes whose baselines are all shipped."""
    sizes: _Words
    """Sizes whose configs are shipped, in this order, while there is room."""
    options: list[dict[str, Value]] = [{}]
    """The sets of options to ship."""


class _Space(BaseModel):
    model_config = ConfigDict(extra="allow")

    __pydantic_extra__: dict[str, _Values]
    for_options: dict[str, _Values] = Field({}, validation_alias=AliasChoices("for-options", "for_options"))


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sizes: _Words = []
    space: list[_Space] = []
    precompiled: Precompiled | None = None


@dataclass(frozen=True)
class Product:
    """One `[[space]]` table, which stands for every combination of its values."""

    values: Mapping[str, tuple[Value, ...]]
    """The values of every parameter, in the implementation's order."""
    targets: tuple[str, ...] = ()
    """The architectures it applies to, as patterns such as `gfx9*`. Empty means all."""
    options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    """The values that a problem's options must have for it to apply."""

    @cached_property
    def size(self) -> int:
        return math.prod(map(len, self.values.values()))

    def __contains__(self, config: Config) -> bool:
        return all(config[name] in listed for name, listed in self.values.items())

    def applies_to(self, arch: str) -> bool:
        return not self.targets or any(fnmatch(arch, pattern) for pattern in self.targets)

    def serves(self, problem: Problem) -> bool:
        return all(problem[name] in values for name, values in self.options.items())


@dataclass(frozen=True)
class Sweep:
    """The contents of a sweep file."""

    sizes: Sequence[str]
    products: Sequence[Product]
    shipped: bool
    """Whether it comes with the implementation, rather than being a file that the user named."""
    precompiled: Precompiled | None


def load_sweep(
    implementation: Implementation, name: str | Path | None = None, operator: Operator | None = None
) -> Sweep:
    """Reads the file `name`, the shipped sweep of that name (such as `wide`), or the default sweep.

    With no `operator` to check them against, the values of `for-options` are taken as they are written.
    """
    default, shipped = implementation.sweep, True
    path = default if isinstance(default, Path) else None
    if name is not None:
        variant = path and path.parent / f"{path.stem}.{name}.toml"
        shipped = not Path(name).is_file() and variant is not None and variant.is_file()
        path = variant if shipped else Path(name)
    text = read_text(path, "sweep file", MAX_FILE_MIB) if path else None
    try:
        file = _File.model_validate(default) if text is None else _parse(text)
        products = [_product(implementation, space, operator) for space in file.space]
        if not products:
            raise InputError(
                "There is no [[space]] table. Add one that lists values, as in `repeat_n = [1, 2]`."
            )
    except InputError as error:
        raise InputError(f"Sweep file {path}: {error}") from None
    return Sweep(file.sizes, products, shipped, file.precompiled)


def read_values(
    implementation: Implementation, given: Mapping[str, Sequence[object]]
) -> dict[str, tuple[Value, ...]]:
    """Parses the values listed for each parameter, and removes repeats."""
    parameters = {parameter.name: parameter for parameter in implementation.parameters}
    values = {}
    for name, listed in given.items():
        if name not in parameters:
            raise unknown("parameter", name, parameters)
        if not listed:
            raise InputError(f"{name} has no values. List at least one, or leave it out for its default.")
        values[name] = tuple(dict.fromkeys(map(parameters[name].read, listed)))
    return values


def _parse(text: str) -> _File:
    try:
        return _File.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Quote the line with escapes, to show invisible characters such as a no-break space.
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else None
        raise InputError(f"It is not valid TOML: {error}{f', in {line[:80]!a}' if line else ''}.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = fault["loc"]
        if fault["type"] == "extra_forbidden" and len(place) == 1:
            hint = unknown("key", str(place[0]), _File.model_fields)
            raise InputError(f"{hint} Parameters go under [[space]].") from None
        if place == ("space",):
            raise InputError("Write [[space]] with double brackets.") from None
        raise InputError(f"At {'.'.join(map(str, place[:3]))}: {fault['msg']}.") from None


def _product(implementation: Implementation, table: _Space, operator: Operator | None) -> Product:
    space = table.model_extra or {}
    if "sizes" in space:
        raise InputError("`sizes` goes above the first [[space]].")
    given = read_values(implementation, {name: listed for name, listed in space.items() if name != "targets"})
    values = {p.name: given.get(p.name, (p.default_for(Config()),)) for p in implementation.parameters}
    targets = tuple(str(pattern).lower() for pattern in space.get("targets", ()))
    options = {name: _option_values(operator, name, listed) for name, listed in table.for_options.items()}
    return Product(values, targets, options)


def _option_values(operator: Operator | None, name: str, listed: Sequence[Value]) -> tuple[Value, ...]:
    if not listed:
        raise InputError(f"for-options gives {name} no values. List at least one, or leave it out.")
    if operator is None:
        return tuple(listed)
    if name == "dtype":
        return tuple(read_dtype(operator, value) for value in listed)
    options = {option.name: option for option in operator.options}
    if name not in options:
        raise unknown(f"{operator.name} option", name, ["dtype", *options])
    return tuple(map(options[name].read, listed))
