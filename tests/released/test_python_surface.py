"""Every Python name of release 0.1.0 takes what it took. New parameters must be optional, and come last."""

import inspect
from operator import attrgetter

import numpy as np
import pytest

import cktune
from cktune import custom
from tests.released.samples import SAMPLES

# Each signature as it was, in the form of a lambda. ANY is a default whose value is not held to.
ANY = object()
# fmt: off
SIGNATURES = {
    "tune": lambda operator, /, *, sizes=(), dtype=None, params=None, sweep=None, max_configs=None,
        provider=None, ck_include=None, device="auto", results="results", budget=None, seed=0, fresh=False,
        retry_failed=False, timeout="60s", strategy="auto", ray=None, timer=None, cache="cold", **options: 0,
    "load": lambda path, *, device=None, provider=None, strict=False: 0,
    "custom.distinct_rows": lambda rows, row_elements: 0,
    "custom.Work": lambda bytes, flops=0: 0,
    "custom.Setting": lambda name, default, help="", choices=(), minimum=1, hint=False: 0,
    "custom.Setting.default_for": lambda self, earlier: 0,
    "custom.Setting.read": lambda self, given: 0,
    "custom.Tensor": lambda shape, dtype, role="in", stride=None, any_length=False, any_alignment=False: 0,
    "custom.Bounds": lambda low, high: 0,
    "custom.Bounds.exact": lambda values: 0,
    "custom.Bounds.around": lambda values, tolerance: 0,
    "custom.Bounds.ignoring": lambda self, unspecified: 0,
    "custom.Launch": lambda source, function, constants, threads, grid, arguments, dynamic_lds=0,
        min_blocks=1, toolchain="tile": 0,
    "custom.Plan": lambda launches, workspaces=ANY, layout=None, details=None: 0,
    "custom.Operator.unsupported": lambda self, problem: 0,
    "custom.Operator.tensors": lambda self, problem, target: 0,
    "custom.Operator.work": lambda self, problem: 0,
    "custom.Operator.inputs": lambda self, problem, rng: 0,
    "custom.Operator.edge_inputs": lambda self, problem, inputs, rng: 0,
    "custom.Operator.reference": lambda self, problem, inputs, target: 0,
    "custom.Implementation.unsupported": lambda self, problem, target: 0,
    "custom.Implementation.baseline": lambda self, problem, target: 0,
    "custom.Implementation.invalid": lambda self, problem, config, target: 0,
    "custom.Implementation.wasteful": lambda self, problem, config, target: 0,
    "custom.Implementation.plan": lambda self, problem, config, target: 0,
    "custom.Implementation.cpp_recipe": lambda self, problem, target: 0,
    "custom.Implementation.config": lambda self, **values: 0,
}
# fmt: on
METHODS_OF_AN_EXPORT = {
    "config": lambda operator, /, **problem: 0,
    "call": lambda operator, /, **tensors: 0,
    "prepare": lambda operator, /, **weights: 0,
}
CLASS_ATTRIBUTES = {
    "Operator.dtypes": ("bf16", "fp16"),
    "Operator.options": (),
    "Operator.check_sizes": (),
    "Implementation.provider": "native",
    "Implementation.baseline_is_shipped": False,
    "Implementation.known_faults": (),
    "Implementation.coarser_reference": None,
    "Implementation.check_sizes": (),
    "Implementation.usual_options": {},
}


def assert_takes_what_it_took(today, released):
    now = inspect.signature(today).parameters
    then = inspect.signature(released).parameters
    for place, old in enumerate(then.values()):
        if old.kind is old.VAR_KEYWORD:
            assert any(new.kind is new.VAR_KEYWORD for new in now.values())
            continue
        new = now[old.name] if old.kind is old.KEYWORD_ONLY else list(now.values())[place]
        assert new.kind in (old.kind, new.POSITIONAL_OR_KEYWORD), old.name
        assert old.kind is old.POSITIONAL_ONLY or new.name == old.name
        if old.default is not old.empty:
            assert new.default is not new.empty if old.default is ANY else new.default == old.default, (
                old.name
            )
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    assert len([p for p in now.values() if p.default is p.empty and p.kind not in variadic]) <= len(
        [p for p in then.values() if p.default is p.empty and p.kind not in variadic]
    )


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    assert_takes_what_it_took(attrgetter(name)(cktune), SIGNATURES[name])


@pytest.mark.parametrize("name", METHODS_OF_AN_EXPORT)
def test_signature_of_an_exports_method(name):
    assert_takes_what_it_took(getattr(cktune.load(SAMPLES / "best.json"), name), METHODS_OF_AN_EXPORT[name])


@pytest.mark.parametrize("name", CLASS_ATTRIBUTES)
def test_class_attribute(name):
    assert attrgetter(name)(custom) == CLASS_ATTRIBUTES[name]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Work", (1, 2)),
        ("Setting", ("size", 2, "help", (2, 4), 2, True)),
        ("Tensor", ((2, 3), "fp32", "out", 4, True, True)),
        ("Bounds", (np.zeros(1), np.ones(1))),
        ("Launch", (SAMPLES / "probe" / "probe.hip", "f", {"n": 1}, 64, (1,), {"x": "x"}, 16, 2, "tile")),
        ("Plan", ((), {"scratch": 8}, None, None)),
    ],
)
def test_fields_can_be_read_back(name, arguments):
    fields = inspect.signature(SIGNATURES[f"custom.{name}"]).parameters
    assert attrgetter(*fields)(getattr(custom, name)(*arguments)) == arguments


def test_derived_attributes():
    tensor = custom.Tensor((2, 3), "fp32", stride=4)
    assert (tensor.numpy, tensor.size, tensor.matrix, tensor.span_bytes) == (np.float32, 6, (2, 3, 4), 28)
    launch = custom.Launch(SAMPLES / "probe" / "probe.hip", "f", {}, 64, (1,), {})
    plan = custom.Plan((launch,))
    assert (plan.workspaces, plan.kernels) == ({}, (launch.kernel,))


def test_a_subclass_has_no_more_to_define():
    assert custom.Operator.__abstractmethods__ <= {"tensors", "work", "inputs", "reference"}
    assert custom.Implementation.__abstractmethods__ <= {"baseline", "invalid", "plan"}


def test_errors_and_version(tmp_path):
    assert issubclass(cktune.InputError, cktune.CktuneError)
    assert issubclass(cktune.InputError, ValueError)
    assert issubclass(cktune.DeviceError, cktune.CktuneError)
    assert issubclass(cktune.DeviceError, RuntimeError)
    assert issubclass(cktune.CktuneWarning, UserWarning)
    assert cktune.__version__[0].isdigit()
    with pytest.raises(cktune.InputError):
        cktune.load(tmp_path / "absent.json")


def test_any_other_keyword_of_tune_is_an_option_of_the_operator(tmp_path):
    with pytest.raises(cktune.InputError, match="nearest"):
        cktune.tune("smoothquant", sizes=["4x256"], rounding="sideways", device="cpu", results=tmp_path)


def test_an_untuned_problem_warns_or_under_strict_fails():
    problem = {"m": 4, "n": 256, "dtype": "bf16", "out": "fp8"}
    with pytest.warns(cktune.CktuneWarning):
        assert "vector_n" in cktune.load(SAMPLES / "best.json").config("smoothquant", **problem)
    with pytest.raises(cktune.InputError):
        cktune.load(SAMPLES / "best.json", strict=True).config("smoothquant", **problem)
