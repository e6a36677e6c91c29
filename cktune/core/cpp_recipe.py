"""The data that a log needs for export as a C++ header. These classes are part of the log format."""

from dataclasses import dataclass

from cktune.core.params import Params


@dataclass(frozen=True, slots=True)
class Default:
    """One rule by which a library picks its kernel for an untuned size."""

    when: str
    """A C++ condition on the named dimensions. The first rule whose condition holds applies."""
    arguments: Params
    """The template arguments that this rule sets; the problem fixes the others."""


@dataclass(frozen=True, slots=True)
class CppRecipe:
    """The C++ includes, types and default kernels for all sizes of one operator, dtype and set of options."""

    includes: tuple[str, ...]
    aliases: Params
    """C++ type aliases, in order. Each may use earlier ones and the keys of a trial's `details`."""
    runs_when: str
    """A C++ condition on the dimensions that holds if the library has a kernel for the size."""
    defaults: tuple[Default, ...]
    notes: tuple[str, ...] = ()
