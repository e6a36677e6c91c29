"""What a log must hold for a C++ header to be written from it. Part of the log format."""

from dataclasses import dataclass

from cktune.core.params import Params


@dataclass(frozen=True, slots=True)
class Default:
    """One line of the choice that a library makes when nothing is tuned."""

    when: str
    """A C++ condition on the dimensions, by their names. The first line whose condition holds applies."""
    arguments: Params
    """The template arguments that depend on the choice; the problem fixes the others."""


@dataclass(frozen=True, slots=True)
class CppRecipe:
    """The same for all sizes of one operator, dtype and set of options."""

    includes: tuple[str, ...]
    aliases: Params
    """C++ types by name, in order, in terms of each other and of the keys of a trial's `details`."""
    runs_when: str
    """A C++ condition on the dimensions: the library has a kernel for this size."""
    defaults: tuple[Default, ...]
    notes: tuple[str, ...] = ()
