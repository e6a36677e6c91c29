"""The hash that says whether a stored result is about today's kernel."""

import inspect
from pathlib import Path

from cktune.build.sources import digest
from cktune.build.toolchain import Toolchain
from cktune.operators.interface import Implementation, Operator


def source_identity(
    operator: Operator, implementation: Implementation, toolchain: Toolchain, source: Path
) -> str:
    """Covers the kernel with all it includes, the flags, and the Python that plans and checks it."""
    files = dict.fromkeys(Path(inspect.getfile(type(part))) for part in (operator, implementation))
    return digest([repr(toolchain.sources(source)), *toolchain.flags, *(path.read_bytes() for path in files)])
