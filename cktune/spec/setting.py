"""An operator's options and an implementation's parameters, and how their values are read."""

from collections.abc import Callable
from dataclasses import dataclass

from cktune.core.errors import InputError, unknown
from cktune.core.params import Params, Value, spell
from cktune.core.size_syntax import whole_number

_TRUTH = {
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
    """A switch, a whole number, or one of `choices`, according to its default."""

    name: str
    default: Value | Callable[[Params], int]
    """An option's default may be a function of the dimensions and the options before it."""
    help: str = ""
    choices: tuple[Value, ...] = ()
    minimum: int = 1
    hint: bool = False
    """An option that only describes the data, so that a config tuned at one value serves at all."""

    def default_for(self, earlier: Params) -> Value:
        return self.default(earlier) if callable(self.default) else self.default

    def read(self, given: object) -> Value:
        """The value that a user typed, or wrote in TOML or Python."""
        text = str(given).strip().lower()
        if self.choices:
            spelled = {spell(choice).lower(): choice for choice in self.choices}
            if text not in spelled:
                raise unknown(self.name, str(given), spelled)
            return spelled[text]
        if isinstance(self.default, bool):
            if text not in _TRUTH:
                raise InputError(f"{self.name} must be true or false, not {given!r}.")
            return _TRUTH[text]
        return whole_number(self.name, given, self.minimum)
