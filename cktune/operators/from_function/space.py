"""The parameters, rules and baseline that a user gives as `space`, `valid` and `baseline`."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from cktune.core.errors import InputError, unknown
from cktune.core.params import Config, Problem, Value
from cktune.core.target import Target
from cktune.operators.from_function.keywords import ByKeyword
from cktune.spec.operator import Implementation
from cktune.spec.setting import Setting

Values = Mapping[str, Iterable[Value] | Value]
Baseline = Mapping[str, Value] | Callable[..., Mapping[str, Value]]

# The search for a valid baseline gives up after this many configs.
_MOST_BASELINES = 1_000_000


class ListedSpace(Implementation):
    """An implementation with a list of values for each parameter. A subclass adds the plan.

    `valid` and `baseline` may name any dimension or option, `valid` any parameter too, and both `target`.
    """

    def __init__(
        self,
        space: Values,
        baseline: Baseline | None,
        valid: Callable[..., object] | None,
        sizes: Sequence[str] = (),
    ) -> None:
        if not isinstance(space, Mapping):
            raise InputError('`space` must be a dict of each parameter\'s values: {"BLOCK": [256, 512]}.')
        self.values = {name: _listed(name, given) for name, given in space.items()}
        # A table needs a column, even for the one config of a function that has no parameters.
        listed = self.values or {"config": ["only"]}
        self.parameters = [_parameter(name, values) for name, values in listed.items()]
        self.sweep = {"sizes": list(sizes), "space": [listed]}
        self._valid = None if valid is None else ByKeyword("valid", valid)
        self._baseline = ByKeyword("baseline", baseline) if callable(baseline) else baseline

    def keywords(self, config: Config) -> dict[str, Value]:
        return {name: config[name] for name in self.values}

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if self._valid is None:
            return None
        whole = {"problem": problem, "config": config, "target": target}
        self._valid.require_among([*problem, *self.values, *whole])
        # Reading only the parameters that it names lets a large space be judged a slice at a time.
        wanted = (name for name in self.values if self._valid.takes_any or name in self._valid.names)
        verdict = self._valid({**problem, **{name: config[name] for name in wanted}}, whole)
        if isinstance(verdict, str) or verdict is None:
            raise InputError(f"`valid` must return True or False, not {verdict!r}.")
        return None if verdict else "`valid` is false"

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if self.invalid(problem, self.baseline(problem, target), target):
            return f"`valid` is false for {'every config' if self._baseline is None else 'the baseline'}"
        return None

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns the one that was given, or else the first valid config in the order of `space`."""
        if self._baseline is None:
            products = itertools.islice(itertools.product(*self.values.values()), _MOST_BASELINES)
            configs = (self.config(**dict(zip(self.values, values, strict=True))) for values in products)
            return next((c for c in configs if not self.invalid(problem, c, target)), self.config())
        whole = {"problem": problem, "target": target}
        given = self._baseline(problem, whole) if callable(self._baseline) else self._baseline
        if not isinstance(given, Mapping):
            raise InputError(f"`baseline` must be a dict of parameters' values, not {type(given).__name__}.")
        parameters = {parameter.name: parameter for parameter in self.parameters}
        for name in given.keys() - parameters.keys():
            raise unknown("parameter in `baseline`", name, parameters)
        return self.config(**{name: parameters[name].read(value) for name, value in given.items()})


def _listed(name: str, given: object) -> list[Value]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    values = [v.item() if isinstance(v, np.generic) else v for v in (given if several else [given])]  # type: ignore[attr-defined]
    if not values or not all(isinstance(value, Value) for value in values):
        raise InputError(f"{name} in `space` must list numbers, booleans or strings, not {given!r}.")
    return values


def _parameter(name: str, values: Sequence[Value]) -> Setting:
    """Returns a parameter for which `-P` may give other numbers than those listed."""
    kinds = set(map(type, values))
    if kinds == {int}:
        return Setting(name, values[0], minimum=min(0, *map(int, values)))
    return Setting(name, values[0], choices=() if kinds in ({bool}, {float}) else tuple(values))
