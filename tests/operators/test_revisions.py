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
from cktune.operators.torch_base import TorchImplementation
from cktune.search.space import Space
from cktune.search.sweep_file import load_sweep
from cktune.spec.fingerprint import code_hash
from cktune.spec.problem import make_problem
from cktune.spec.shape_probe import values_of
from cktune.spec.sizes import parse_sizes

OPERATORS = {
    "smoothquant": (2, "0e2da6db753564b3"),
    "topk": (2, "62a8e49092820433"),
    "rotary": (2, "8522c800392df722"),
    "fused_moe": (2, "3c10427c41b858e5"),
}
IMPLEMENTATIONS = {
    ("smoothquant", "native"): (1, "bf38cdf739c82646"),
    ("smoothquant", "ck"): (1, "d08a305bd2c8c3aa"),
    ("smoothquant", "torch"): (1, "124bbe9722af7570"),
    ("topk", "native"): (2, "35ef969b326d1e2e"),
    ("topk", "ck"): (1, "fe36ff549f22f2d9"),
    ("topk", "torch"): (1, "8d9b7f02f9caf17a"),
    ("rotary", "native"): (1, "3dd684a0379ab4cb"),
    ("rotary", "ck"): (1, "b391f991d5114054"),
    ("rotary", "torch"): (1, "e9d6989f79c75be4"),
    ("fused_moe", "native"): (2, "ce4526a5b321c90a"),
    ("fused_moe", "ck"): (2, "7a0f81679ea537f9"),
    ("fused_moe", "torch"): (1, "feb5c86b553f724a"),
}


def problems_of(operator, implementation):
    """Each check size, and the last one with each dtype and each value of each switch."""
    sizes = parse_sizes([*operator.check_sizes, *implementation.check_sizes], operator.dimensions)
    variants = [(size, None, {}) for size in sizes] + [(sizes[-1], dtype, {}) for dtype in operator.dtypes]
    variants += [(sizes[-1], None, {o.name: value}) for o in operator.options for value in values_of(o)]
    for size, dtype, options in variants:
        try:
            yield make_problem(operator, size, dtype, {**implementation.usual_options, **options})
        except InputError:
            continue


def plans_hash(operator, implementation):
    space, plans = Space(implementation, load_sweep(implementation)), []
    for target in map(find_target, ("gfx942", "gfx1201", "sm_90")):
        for problem in dict.fromkeys(problems_of(operator, implementation)):
            if not implementation.unsupported(problem, target):
                configs = space.choose(problem, target).configs
                plans += [implementation.plan(problem, config, target) for config in configs]
    assert plans

    def spell(launches):
        return repr([replace(launch, source=launch.source.name) for launch in launches])

    # The torch provider's kernels are its own Python, which no trial's hash covers.
    python = []
    if isinstance(implementation, TorchImplementation):
        python = [code_hash(Path(inspect.getfile(c)) for c in (TorchImplementation, type(implementation)))]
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
    files = [path for stem in ("definition", "inputs", "reference") for path in folder.glob(f"{stem}.py")]
    assert (find_operator(name).revision, code_hash(files)) == OPERATORS.get(name), (
        "If the tensors, inputs or bounds have changed, raise the operator's `revision`. Then update the pin."
    )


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
