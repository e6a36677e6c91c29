"""The hash that says whether a stored result is about today's kernel."""

import inspect
from collections.abc import Callable
from pathlib import Path

from cktune.build.sources import digest
from cktune.build.toolchain import Toolchain
from cktune.model.plan import Plan
from cktune.operators.interface import Implementation, Operator


def plan_identity(plan: Plan, identify: Callable[[str, Path], str]) -> str:
    """One plan may take kernels from several files and compilers, and a change to any of them counts.

    `identify` gives the `source_identity` of a file under the toolchain of that name.
    """
    parts = dict.fromkeys((kernel.toolchain, kernel.source) for kernel in plan.kernels)
    sources = [identify(*part) for part in parts]
    return digest(sources) if sources[1:] else sources[0]


def source_identity(
    operator: Operator, implementation: Implementation, toolchain: Toolchain, source: Path
) -> str:
    """Covers the kernel with all it includes, the flags, and the Python that plans and checks it."""
    files = dict.fromkeys(path for part in (operator, implementation) for path in _python_of(part))
    return digest([repr(toolchain.sources(source)), *toolchain.flags, *(path.read_bytes() for path in files)])


def _python_of(part: object) -> list[Path]:
    """The file that defines it, or all of its package where it has one to itself."""
    file = Path(inspect.getfile(type(part)))
    return sorted(file.parent.glob("*.py")) if file.parent.parent == Path(__file__).parent else [file]
