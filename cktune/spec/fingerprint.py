"""Hashes that say whether a stored result still describes today's code.

Two things are hashed apart. The source is what runs: a change makes trials stale, and an export warn. The
method is how it was checked and timed: a change only makes trials stale.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from cktune.build.sources import Snapshot, digest
from cktune.build.toolchain import Toolchain
from cktune.core.plan import Plan
from cktune.core.records import PYTHON, Build
from cktune.spec.operator import Implementation, Operator
from cktune.store.files import KERNELS

_PACKAGE = Path(__file__).parents[1]
_METHOD_FILES = (
    "bench/**/*.py",
    "core/statistics.py",
    "tuning/final.py",
    "operators/from_function/bounds.py",
    "operators/from_function/operator.py",
    "tuning/race.py",
    "devices/cpu.py",
    "devices/gpu.py",
    "devices/*_driver.py",
)


class Fingerprinter:
    """Makes the hashes of a `Build`. It reads each source once, with the toolchains that it is given."""

    def __init__(self, toolchain: Callable[[str], Toolchain]) -> None:
        self._toolchain = toolchain
        self._kernel_hash = cache(self._hash_kernel)

    def source(self, operator: Operator, implementation: Implementation, plan: Plan) -> str:
        """Hashes the plan's kernel files with their headers and flags, the revisions, and a user's file."""
        files = dict.fromkeys((kernel.toolchain, kernel.source) for kernel in plan.kernels)
        python = (f"{part.revision} {part.file_digest}" for part in (operator, implementation))
        return digest([*(self._kernel_hash(*file) for file in files), *python])

    def build(
        self,
        operator: Operator,
        implementation: Implementation,
        plan: Plan,
        driver: str,
        runtime: str,
        packages: str = "",
    ) -> Build:
        compilers = dict.fromkeys(self._toolchain(kernel.toolchain).compiler for kernel in plan.kernels)
        return Build(
            source=self.source(operator, implementation, plan),
            compiler=" + ".join(compilers) or PYTHON,
            driver=driver,
            runtime=runtime,
            method=method_hash(),
            revision=str(implementation.revision),
            file=implementation.file_digest,
            packages=packages,
        )

    def _hash_kernel(self, toolchain_name: str, source: Path) -> str:
        toolchain = self._toolchain(toolchain_name)
        return digest([repr(toolchain.sources(source)), *toolchain.flags])


def is_same_revision(build: Build, implementation: Implementation) -> bool:
    """Returns whether `implementation` still passes the grids and arguments that `build`'s objects expect."""
    # Release 0.1.0 did not record the hash of a user's file on its own.
    same_file = build.file in ("", implementation.file_digest)
    return same_file and build.revision == str(implementation.revision)


@cache
def method_hash() -> str:
    """Hashes the code that checks and times. No number has to be raised, so none can be forgotten."""
    files = (path for pattern in _METHOD_FILES for path in sorted(_PACKAGE.glob(pattern)))
    return digest([code_hash(files), repr(Snapshot(KERNELS / "harness" / "harness.hip").hashes)])


def code_hash(files: Iterable[Path]) -> str:
    """Hashes Python files without their comments, docstrings, imports and formatting."""
    return digest(" ".join(_tokens(ast.parse(path.read_bytes()))) for path in files)


def _tokens(node: object) -> Iterator[str]:
    """Flattens a syntax tree. Unlike `ast.dump`, it gives the same text in every version of Python."""
    match node:
        case ast.Expr(value=ast.Constant(value=str())) | ast.Import() | ast.ImportFrom() | None:
            pass
        case ast.JoinedStr(values=parts):
            # Some versions leave an empty string at the end of a format specification.
            yield from _tokens([part for part in parts if getattr(part, "value", None) != ""])
        case ast.AST():
            yield f"({type(node).__name__}"
            for name, value in ast.iter_fields(node):
                if inner := list(_tokens(value)):
                    yield from (f"{name}=", *inner)
            yield ")"
        case list():
            for item in node:
                yield from _tokens(item)
        case _:
            yield ascii(node)
