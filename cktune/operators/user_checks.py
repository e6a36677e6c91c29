"""Checks what a user's file defines and what its methods return, and names the line of an exception."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cktune.core.errors import CktuneError, InputError
from cktune.core.params import Config
from cktune.core.plan import Plan
from cktune.spec.operator import Implementation, Operator, Work

_NAME = re.compile("[a-z][a-z0-9_]{0,63}")
_REASON = (str, type(None))
_RETURNS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("unsupported", "invalid", "wasteful"), _REASON),
    **dict.fromkeys(("tensors", "inputs", "edge_inputs", "reference"), (Mapping,)),
    "more_inputs": (list, tuple),
    "work": (Work,),
    "baseline": (Config,),
    "plan": (Plan,),
}


def complete_operator(path: str, operator: object) -> Operator:
    """Returns `operator`, or raises an error that says what it lacks."""
    if not isinstance(operator, Operator):
        raise InputError(
            f"{path} defines no operator. End it with `OPERATOR = function(...)` or `= YourOperator()`."
        )
    require_attributes(path, operator, "name", "dimensions", "implementations")
    if not _NAME.fullmatch(str(operator.name)):
        raise InputError(f"{path}: the name {operator.name!r} must be lower-case letters, digits and `_`.")
    for name in ("dimensions", "dtypes", "options", "implementations", "check_sizes"):
        if not isinstance(getattr(operator, name), tuple | list):
            raise InputError(f"{path}: `{name}` must be a tuple. One of a single item needs its comma.")
    for implementation in operator.implementations:
        if not isinstance(implementation, Implementation):
            raise InputError(f"{path}: `implementations` takes instances, as in `(YourKernel(),)`.")
        require_attributes(path, implementation, "parameters", "sweep")
    return operator


def require_attributes(path: str, part: object, *attributes: str) -> None:
    if missing := [name for name in attributes if not getattr(part, name, None)]:
        raise InputError(f"{path}: {type(part).__name__} must set `{'`, `'.join(missing)}`.")


def guard_methods(path: str, part: Operator | Implementation) -> None:
    """Wraps its methods, so that an exception or a result of the wrong type gives a clear error."""
    for method in _RETURNS.keys() & dir(Operator if isinstance(part, Operator) else Implementation):
        setattr(part, method, _guarded(path, part, method))


def _guarded(path: str, part: object, name: str) -> Callable[..., Any]:
    method, expected = getattr(part, name), _RETURNS[name]

    def call(*arguments: object) -> object:
        with naming_the_line(path):
            result = method(*arguments)
        if not isinstance(result, expected):
            wanted = " or ".join(kind.__name__ for kind in expected).replace("NoneType", "None")
            raise InputError(f"{path}: {name}() must return {wanted}, not {type(result).__name__}.")
        return result

    return call


@contextmanager
def naming_the_line(path: str) -> Iterator[None]:
    """Turns an exception in the user's code into an InputError that names its line."""
    try:
        yield
    except CktuneError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
