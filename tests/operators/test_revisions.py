"""Fails when a built-in operator changes and its `revision` may have been forgotten.

Logged trials and bundles go by the revision, so that a comment costs users nothing. Each pin is a revision
and a hash of what that revision stands for.
"""

import importlib
import inspect
from dataclasses import replace
from pathlib import Path

import pytest

from cktune.build.sources import digest
from cktune.core.errors import InputError
from cktune.devices.targets import find_target
from cktune.operators.registry import BUILT_IN, find_operator, implementation_of, providers_of
from cktune.search.space import Space
from cktune.search.sweep_file import load_sweep
from cktune.spec.fingerprint import code_hash
from cktune.spec.problem import make_problem
from cktune.spec.python import PythonImplementation
from cktune.spec.shape_probe import values_of
from cktune.spec.sizes import parse_sizes

OPERATORS = {
    "smoothquant": (2, "6d774324dd550aa8"),
    "topk": (3, "42e5b4840d970cd5"),
    "rotary": (3, "a26c16e4ce3316a3"),
    "fused_moe": (3, "d1840a0c2e43f8d9"),
    "gemm": (1, "70651cd929393845"),
}
IMPLEMENTATIONS = {
    ("smoothquant", "native"): (3, "f631db75a88f1ebb"),
    ("smoothquant", "ck"): (1, "d26cc8ec4bc01e8e"),
    ("smoothquant", "torch"): (2, "7a32930f6e1df75b"),
    ("topk", "native"): (4, "46593a18a1a27234"),
    ("topk", "ck"): (1, "1b5fcab49870027e"),
    ("topk", "torch"): (2, "3b62c3eb47220ef3"),
    ("rotary", "native"): (2, "448ca60dcfdbbc02"),
    ("rotary", "ck"): (2, "88e2d978732eef22"),
    ("rotary", "torch"): (1, "a0a2773025caee0e"),
    ("fused_moe", "native"): (4, "66cbac83902c7f5c"),
    ("fused_moe", "ck"): (3, "0dbedae6687c2ccc"),
    ("fused_moe", "torch"): (2, "8371a08acc833343"),
    ("fused_moe", "vllm"): (1, "f10ea94f106623b3"),
    ("fused_moe", "sglang"): (1, "66e4b51b91651020"),
    ("gemm", "native"): (2, "54d853b80b9266b0"),
    ("gemm", "torch"): (1, "83e2c167ae2ef0db"),
    ("gemm", "vllm"): (1, "ca1aee31746b017c"),
    ("gemm", "sglang"): (1, "0151312f06fab16e"),
}


def problems_of(operator, implementation):
    """Each check size, and the last one with each dtype and each value of each switch."""
    sizes = parse_sizes([*operator.check_sizes, *implementation.check_sizes], operator.dimensions)
    variants = [(size, None, {}) for size in sizes] + [(sizes[-1], dtype, {}) for dtype in operator.dtypes]
    variants += [(sizes[-1], None, {o.name: value}) for o in operator.options for value in values_of(o)]
    for size, dtype, options in variants:
        try:
            yield make_problem(operator, size, dtype, {**implementation.usual_options, **options}, pad=True)
        except InputError:
            continue


def plans_hash(operator, implementation):
    space, plans = Space(implementation, load_sweep(implementation)), []
    for target in map(find_target, ("gfx942", "gfx1201", "sm_90")):
        for problem in dict.fromkeys(problems_of(operator, implementation)):
            if not implementation.unsupported(problem, target):
                configs = space.choose(problem, target).configs[: implementation.default_max_configs]
                plans += [implementation.plan(problem, config, target) for config in configs]
    assert plans

    def spell(launches):
        return repr([replace(launch, source=launch.source.name) for launch in launches])

    # What a Python provider runs is partly our own Python, which no trial's hash covers.
    python = []
    if isinstance(implementation, PythonImplementation):
        kinds = [k for k in type(implementation).__mro__ if k.__module__.startswith("cktune.operators.")]
        own, *bases = (Path(inspect.getfile(kind)) for kind in kinds)
        helpers = [*own.parent.glob(f"{own.stem}_server.py"), *sorted(own.parent.glob("peers/*.py"))]
        python = [code_hash([*bases, own, *helpers])]
    layouts = (plan.layout for plan in plans if plan.layout)
    return digest(
        [
            *(spell(plan.launches) + repr(plan.workspaces) for plan in plans),
            *(spell(layout.launches) + repr((layout.name, layout.buffers)) for layout in layouts),
            *python,
        ]
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_operator_s_definition_is_that_of_its_revision(name):
    folder = Path(importlib.import_module(f"cktune.operators.{name}").__file__).parent
    stems = (
        "definition",
        "inputs",
        "reference",
        "arithmetic",
        "products",
        "routing",
        "operands",
        "formats",
        "layout",
        "roundings",
    )
    files = [path for stem in stems for path in sorted(folder.rglob(f"{stem}.py"))]
    assert (find_operator(name).revision, code_hash(files)) == OPERATORS.get(name), (
        "If the tensors, inputs or bounds have changed, raise the operator's `revision`. Then update the pin."
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "provider"),
    [(name, provider) for name in BUILT_IN for provider in providers_of(find_operator(name))],
)
def test_an_implementation_s_plans_are_those_of_its_revision(name, provider):
    operator = find_operator(name)
    implementation = implementation_of(operator, provider)
    assert (implementation.revision, plans_hash(operator, implementation)) == IMPLEMENTATIONS.get(
        (name, provider)
    ), (
        "Unless only the sweep or the check sizes have changed, raise the implementation's `revision`. "
        "Then update the pin."
    )
