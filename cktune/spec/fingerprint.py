"""Hashes that say whether a stored result still describes today's code.

There are two. The source hash covers what runs, and the method hash the code that checks and times it.
A change to either makes trials stale. A change to the source also makes a loaded export warn.
"""

import ast
from collections.abc import Callable, Iterable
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
    "spec/check_inputs.py",
    "spec/tensor.py",
    "tuning/health.py",
    "tuning/race.py",
    "tuning/run_race.py",
    "tuning/trial.py",
    "devices/cpu.py",
    "devices/gpu.py",
    "devices/loaded_kernels.py",
    "devices/*_driver.py",
)


class Fingerprinter:
    """Makes the hashes of a `Build`. It reads each source once, with the toolchains that it is given."""

    def __init__(self, toolchain: Callable[[str], Toolchain]) -> None:
        self._toolchain = toolchain
        self._kernel_hash = cache(self._hash_kernel)

    def source(self, operator: Operator, implementation: Implementation, plan: Plan) -> str:
        """Hashes the plan's kernel files with their headers and flags, the revisions, and a user's file."""
        python = (f"{part.revision} {part.file_digest}" for part in (operator, implementation))
        return digest([*(self._kernel_hash(*file) for file in _files(plan)), *python])

    def other_source(self, plan: Plan, baseline: Plan) -> str | None:
        """Hashes the plan's kernel files that the `source` of the baseline's plan does not cover, if any."""
        others = [file for file in _files(plan) if file not in _files(baseline)]
        return digest(self._kernel_hash(*file) for file in others) if others else None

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


def _files(plan: Plan) -> dict[tuple[str, Path], None]:
    return dict.fromkeys((kernel.toolchain, kernel.source) for kernel in plan.kernels)


def is_same_revision(build: Build, implementation: Implementation) -> bool:
    """Returns whether `implementation` still passes the grids and arguments that `build`'s objects expect."""
    # Release 0.1.0 did not record the hash of a user's file on its own.
    same_file = build.file in ("", implementation.file_digest)
    return same_file and build.revision == str(implementation.revision)


@cache
def method_hash() -> str:
    """Hashes the code that checks and times, so that it needs no revision number."""
    return digest([code_hash(method_files()), repr(Snapshot(KERNELS / "harness" / "harness.hip").hashes)])


def method_files() -> list[Path]:
    return [path for pattern in _METHOD_FILES for path in sorted(_PACKAGE.glob(pattern))]


def code_hash(files: Iterable[Path]) -> str:
    """Hashes Python files without their comments, docstrings, imports and formatting."""
    return digest(_spell(ast.parse(path.read_bytes())) for path in files)


def _spell(node: object) -> str:
    """Flattens a syntax tree. Unlike `ast.dump`, it gives the same text in every version of Python."""
    if isinstance(node, list):
        return " ".join(filter(None, map(_spell, node)))
    if not isinstance(node, ast.AST):
        return "" if node is None else ascii(node)
    match node:
        case ast.Expr(value=ast.Constant(value=str())) | ast.Import() | ast.ImportFrom():
            return ""
        case ast.JoinedStr(values=parts):
            # Some versions leave an empty string at the end of a format specification.
            return _spell([part for part in parts if getattr(part, "value", None) != ""])
    fields = [f"{name}= {text}" for name in node._fields if (text := _spell(getattr(node, name, None)))]
    return " ".join([f"({type(node).__name__}", *fields, ")"])
