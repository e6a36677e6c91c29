"""Calls a user's function with the keywords that it asks for."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from cktune.core.errors import InputError


class ByKeyword:
    """A function, and the names in its signature. `role` is what messages call it."""

    def __init__(self, role: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InputError(f"`{role}` must be a function, not {type(function).__name__}.")
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:
            raise InputError(
                f"`{role}` has no signature. Wrap it in a function that names its arguments."
            ) from None
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.role = role
        self.function = function
        self.names = [parameter.name for parameter in named]
        self.defaults = {p.name: p.default for p in named if p.default is not p.empty}
        self.takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)

    def __call__(self, usual: Mapping[str, Any], if_named: Mapping[str, Any] | None = None) -> Any:
        """Passes those of both mappings that the function names. `**keywords` gets the rest of `usual`."""
        offered = {**(if_named or {}), **usual}
        named = {name: offered[name] for name in self.names if name in offered}
        return self.function(**({**usual, **named} if self.takes_any else named))

    def require_among(self, offered: Collection[str]) -> None:
        """Raises if the function needs an argument that it will not be given."""
        for name in self.names:
            if name not in offered and name not in self.defaults:
                raise InputError(f"`{self.role}` takes {name!r}, which is none of: {', '.join(offered)}.")


def as_tuple(result: object) -> tuple[Any, ...]:
    """Returns the values that a function returned: none, one or several."""
    return () if result is None else tuple(result) if isinstance(result, tuple | list) else (result,)
