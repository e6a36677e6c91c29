"""Declares an operator's options and an implementation's parameters, and parses their values."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from cktune.core.errors import InputError, unknown
from cktune.core.params import Params, Value, spell
from cktune.core.size_syntax import whole_number

_BOOLEANS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


@dataclass(frozen=True)
class Setting:
    """An option or parameter: one of `choices` if given, else a value of the kind of `default`."""

    name: str
    default: Value | Callable[[Params], int]
    """An option's default may be a function of the dimensions and the options before it."""
    help: str = ""
    choices: tuple[Value, ...] = ()
    minimum: int = 1
    """The least whole number, unless the default is less."""
    hint: bool = False
    """Whether lookup may use a config tuned with another value, as the option only describes the data."""
    never_guessed: bool = False
    """Whether its values can take the same tensors yet give other results. A call then never infers it."""

    @property
    def is_whole_number(self) -> bool:
        """Returns whether it takes any whole number, like a dimension, rather than one of a few values."""
        return not self.choices and not isinstance(self.default, bool | float | str)

    def default_for(self, earlier: Params) -> Value:
        """Returns the default, given the dimensions and the options declared before this one."""
        return self.default(earlier) if callable(self.default) else self.default

    def read(self, given: object) -> Value:
        """Parses and checks a value that a user typed, or wrote in TOML or Python."""
        text = str(given).strip().lower()
        if self.choices:
            spelled = {spell(choice).lower(): choice for choice in self.choices}
            # Some JSON writers turn 8 into 8.0.
            text = text if text in spelled else text.removesuffix(".0")
            if text not in spelled:
                raise unknown(self.name, str(given), spelled)
            return spelled[text]
        if isinstance(self.default, bool):
            if text not in _BOOLEANS:
                raise InputError(f"{self.name} must be true or false, not {given!r}.")
            return _BOOLEANS[text]
        if isinstance(self.default, float):
            return _finite_number(self.name, given)
        if isinstance(self.default, str):
            return str(given).strip()
        least = self.minimum if callable(self.default) else min(self.minimum, self.default)
        return whole_number(self.name, given, least)


def _finite_number(name: str, given: object) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(str(given))):
            return number
    raise InputError(f"{name} must be a number, such as 0.5 or 1e-6, not {given!r}.")
