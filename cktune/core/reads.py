"""Records which values a function reads, so that its result can be reused where those are equal."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cktune.core.params import Config, Problem, Value

Result = TypeVar("Result")


class Watched(Problem, Config):
    """A problem or config that remembers which of its values have been read."""

    __slots__ = ("_read", "_values")

    def __init__(self, values: Mapping[str, Value], /, **more: Value) -> None:
        object.__setattr__(self, "_values", dict(values, **more))
        # A value that is in the real __dict__ is found without a call to __getattr__.
        object.__setattr__(self, "_read", super().__dict__)
        # A name that is also a method's, such as `values`, would never reach __getattr__.
        self._read.update({name: value for name, value in self._values.items() if hasattr(Config, name)})

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Any:
        return self._read.setdefault(name, self._values[name])

    # Every method of Params that needs all the values gets them from here, and so does `vars`.
    @property
    def __dict__(self) -> Any:  # type: ignore[override]
        self._read.update(self._values)
        return self._values


def names_read(watched: Watched) -> tuple[str, ...]:
    return tuple(sorted(watched._read))


def cached_by_reads(compute: Callable[[Problem], Result]) -> Callable[[Problem], Result]:
    """Returns `compute` with a cache, in which problems that agree on what it read share one result."""
    results: dict[tuple[str, ...], dict[tuple[Value, ...], Result]] = {}

    def cached(problem: Problem) -> Result:
        for names, by_values in results.items():
            if (values := tuple(problem[name] for name in names)) in by_values:
                return by_values[values]
        watched = Watched(vars(problem))
        result = compute(watched)
        names = names_read(watched)
        results.setdefault(names, {})[tuple(problem[name] for name in names)] = result
        return result

    return cached
