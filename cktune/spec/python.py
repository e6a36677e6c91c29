"""Defines `PythonImplementation`, whose plans call Python: Triton, PyTorch or a server's own code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from types import ModuleType
from typing import Self

from packaging.requirements import Requirement

from cktune.core.params import Params, Problem
from cktune.core.target import Target
from cktune.spec.operator import Implementation, Reference


@dataclass(frozen=True)
class Inspection:
    """What a worker reports of an implementation's packages, as they are installed on its host."""

    packages: str
    """Their versions, and a hash of the files that hold the kernels."""
    details: Mapping[Problem, Params] = field(default_factory=dict)


class PythonImplementation(Implementation):
    """An implementation whose plans call Python. Only workers import its packages; the parent never does."""

    requirements: Sequence[str] = ()
    """The packages that it needs, as pip names them, such as `vllm>=0.30`."""
    file_globals: Mapping[str, object] = {}
    """The globals of the user's file that defines it, if any. They show what it imports."""

    def modules(self) -> Sequence[ModuleType]:
        """Imports all that its calls need, and returns the modules that hold its kernels. Workers only."""
        return ()

    def details(self, problem: Problem, target: Target) -> Params | None:
        """Returns facts to log that need the packages, such as a server's own choice. Workers only."""
        return None

    def with_details(self, details: Mapping[Problem, Params]) -> Self:
        """Returns an implementation whose plans use these results of `details`."""
        return self

    def unsupported_on_cpu(self, problem: Problem) -> str | None:
        """Returns why the cpu device cannot run `problem` though a GPU can, or None."""
        return None

    def reference_for(self, problem: Problem, returned: Mapping[str, str]) -> Reference | None:
        """Returns `coarser_reference` for a call that returned these outputs, given with their dtypes."""
        return self.coarser_reference


def unmet_requirement(requirements: Sequence[str]) -> str | None:
    """Returns a message on the first package that is missing or has the wrong version, or None."""
    for text in requirements:
        wanted = Requirement(text)
        try:
            found = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            return f"it needs {text}, which is not installed. Install that, or run cktune where it is"
        if not wanted.specifier.contains(found, prereleases=True):
            return f"it needs {text}, and {found} is installed. Run `pip install '{text}'`"
    return None
