"""Compiles ahead of a run, into the cache or as the objects that ship."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cktune.bench import harness
from cktune.build.builder import JOBS
from cktune.build.clang import AmdClang
from cktune.build.precompiled import KERNELS_PER_FILE, save_precompiled
from cktune.core.errors import InputError, TrialError
from cktune.core.params import Value
from cktune.core.plan import Kernel
from cktune.core.records import Resources
from cktune.core.target import Target
from cktune.search.covering_sample import covering_sample
from cktune.search.strategies import Shuffled
from cktune.search.sweep_file import Precompiled
from cktune.spec.candidate import Candidate
from cktune.spec.operator import Operator
from cktune.workers.code_provider import CodeProvider
from cktune.workloads.selection import Selection


@dataclass(frozen=True)
class Built:
    candidate: Candidate
    resources: Resources | None
    error: str = ""


def candidates_of(selection: Selection, target: Target) -> list[Candidate]:
    """Returns the selection's candidates; under `max_configs`, those that a run with seed 0 starts on."""
    return [
        Candidate(space.implementation, problem, config, target)
        for problem, choices in selection.choices(selection.problems(), target).items()
        for space, choice in choices.items()
        for config in (
            choice.configs[0],
            *Shuffled(choice.configs, 0).propose((selection.max_configs or len(choice.configs)) - 1),
        )
    ]


def build(
    candidates: Sequence[Candidate],
    target: Target,
    ck_include: Path | None = None,
    *,
    with_harness: bool = False,
) -> Iterator[Built]:
    with CodeProvider(target, emulated=False, ck_include=ck_include) as code_provider:
        for candidate in code_provider.request_ahead(candidates):
            try:
                code_provider.code(candidate.plan.kernels)
                yield Built(candidate, code_provider.resources(candidate))
            except TrialError as failure:
                yield Built(candidate, None, failure.reason)
        if with_harness:
            code_provider.builder.request(harness.all_kernels())
            code_provider.code(harness.all_kernels())


def shipped_kernels(operator: Operator, target: Target) -> list[Kernel]:
    """Returns the kernels that the `[precompiled]` table of the operator's sweep file asks for."""
    wanted = Selection(operator).spaces[0].sweep.precompiled
    if wanted is None:
        return []
    each = (_shipped_with(options, operator, wanted, target) for options in wanted.options)
    return list(dict.fromkeys(kernel for kernels in each for kernel in kernels))


def _shipped_with(
    options: Mapping[str, Value], operator: Operator, wanted: Precompiled, target: Target
) -> list[Kernel]:
    kernels: dict[Kernel, None] = {}
    for sizes, only_baseline in ((wanted.baselines, True), (wanted.sizes, False)):
        selection = Selection(operator, sizes, options=options)
        space = selection.spaces[0]
        implementation = space.implementation
        for problem in selection.problems():
            if only_baseline:
                configs = [implementation.baseline(problem, target)]
            else:
                every = space.choose(problem, target).configs
                configs = covering_sample(every, min(len(every), max(1, wanted.kernels - len(kernels))), 0)
            for config in configs:
                if only_baseline or len(kernels) < wanted.kernels:
                    kernels |= dict.fromkeys(implementation.plan(problem, config, target).kernels)
    return list(kernels)


def precompile(operators: Sequence[Operator], target: Target, folder: Path) -> int:
    """Writes one target's shipped objects under `folder`, the same byte for byte each time."""
    if target.vendor != "amd":
        raise InputError(
            f"--into is for AMD targets, and {target.arch} is not one. Leave it out to fill the cache."
        )
    by_source = defaultdict(list)
    for kernel in (*harness.all_kernels(), *(k for op in operators for k in shipped_kernels(op, target))):
        by_source[kernel.source].append(kernel)
    toolchain = AmdClang(target)
    with ThreadPoolExecutor(JOBS) as pool:
        compiling = {
            source: [
                pool.submit(toolchain.compile, kernels[start : start + KERNELS_PER_FILE])
                for start in range(0, len(kernels), KERNELS_PER_FILE)
            ]
            for source, kernels in by_source.items()
        }
        try:
            for source, futures in compiling.items():
                save_precompiled(
                    toolchain, source, [f.result() for f in futures], folder / source.parent.name
                )
        finally:
            toolchain.stop()
    return sum(map(len, by_source.values()))
