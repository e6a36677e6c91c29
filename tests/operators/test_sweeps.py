"""No part of a shipped sweep is dead."""

import itertools

import pytest

from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.registry import BUILT_IN, find_operator, implementation_of, providers_of
from cktune.search.sweep_file import load_sweep
from cktune.spec.problem import make_problem
from cktune.spec.quantization import FORMATS
from cktune.spec.sizes import parse_sizes
from tests.search.spaces import configs_of

SWEEPS = [
    *((name, provider, None) for name in BUILT_IN for provider in providers_of(find_operator(name))),
    *((name, "native", "wide") for name in BUILT_IN),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "provider", "sweep_name"), SWEEPS)
def test_every_space_leaves_a_valid_config_on_each_target_that_it_names(name, provider, sweep_name):
    operator = find_operator(name)
    implementation = implementation_of(operator, provider)
    sweep = load_sweep(implementation, sweep_name)
    sizes = parse_sizes(
        [*sweep.sizes, *implementation.check_sizes, *operator.check_sizes], operator.dimensions
    )
    tried, dead = 0, []
    for target in map(find_target, (*PRECOMPILED, "sm_80", "sm_90")):
        for number, product in enumerate(sweep.products, 1):
            for values in itertools.product(*product.options.values()):
                options = {**implementation.usual_options, **dict(zip(product.options, values, strict=True))}
                problems = [make_problem(operator, size, None, options, pad=True) for size in sizes]
                served = [problem for problem in problems if not implementation.unsupported(problem, target)]
                if served and product.applies_to(target.arch):
                    tried += 1
                    configs = configs_of(product)
                    if all(implementation.invalid(p, config, target) for config in configs for p in served):
                        dead.append((number, target.arch, values))
    assert tried and dead == []


@pytest.mark.parametrize("quant", FORMATS)
def test_the_moe_s_baseline_is_valid_in_every_format(quant):
    operator = find_operator("fused_moe")
    (size,), native = parse_sizes(["32x2048x768x128x8"], operator.dimensions), operator.implementations[0]
    problem = make_problem(operator, size, None, {"quant": quant})
    for target in map(find_target, (*PRECOMPILED, "sm_80", "sm_89", "sm_90")):
        assert native.invalid(problem, native.baseline(problem, target), target) is None
