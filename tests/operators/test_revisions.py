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
    "smoothquant": (2, "1119f696eaaa944c"),
    "topk": (2, "f02f1a42c8e6a7ec"),
    "rotary": (2, "e48925ffbbef91c3"),
    "fused_moe": (3, "3c40d8d81a6a22c5"),
}
IMPLEMENTATIONS = {
    ("smoothquant", "native"): (3, "f631db75a88f1ebb"),
    ("smoothquant", "ck"): (1, "d26cc8ec4bc01e8e"),
    ("smoothquant", "torch"): (2, "047a9f5ad8bd9458"),
    ("topk", "native"): (3, "3e8e619ef3a7ed89"),
    ("topk", "ck"): (1, "1b5fcab49870027e"),
    ("topk", "torch"): (1, "8d7758643ef99972"),
    ("rotary", "native"): (1, "fdbe8e657af658c4"),
    ("rotary", "ck"): (1, "3dbd81e4dcdae982"),
    ("rotary", "torch"): (1, "e9d6989f79c75be4"),
    ("fused_moe", "native"): (3, "28bed28c5b9988ca"),
    ("fused_moe", "ck"): (3, "6ec18369cb203939"),
    ("fused_moe", "torch"): (1, "3bf209a5107028e6"),
    ("fused_moe", "vllm"): (1, "3dd72fbc56981bf0"),
    ("fused_moe", "sglang"): (1, "3deb651a74aede60"),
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
    stems = ("definition", "inputs", "reference", "arithmetic", "products", "routing", "operands")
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
