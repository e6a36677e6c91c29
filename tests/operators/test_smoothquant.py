import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.core.errors import InputError
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.smoothquant.definition import OPERATOR
from cktune.operators.smoothquant.tiling import block_n
from cktune.spec.problem import make_problem
from cktune.workloads.selection import Selection
from tests.search.spaces import every_config

NATIVE = OPERATOR.implementations[0]
SPACE = Selection(OPERATOR).spaces[0]
GFX942 = find_target("gfx942")
# The shapes of Composable Kernel's own smoke test.
CK_SHAPES = list(
    csv.DictReader((Path(__file__).parents[1] / "data/ck_smoothquant_shapes.csv").read_text().split())
)


def problem(m, n, **options):
    return make_problem(OPERATOR, {"m": m, "n": n}, options=options)


@pytest.mark.slow
def test_every_config_of_the_default_sweep_agrees_with_numpy(passes, device):
    checked = {result.config for result in passes("smoothquant", device)}
    # Valid at some size: at the tile's own width, if anywhere.
    widths = {c: block_n(c) for c in every_config(SPACE, GFX942)}
    assert {c for c, n in widths.items() if not NATIVE.invalid(problem(1, n), c, GFX942)} <= checked


def test_the_check_sizes_reach_every_config_at_wave32_too():
    target, sizes = find_target("gfx1100"), Selection(OPERATOR, OPERATOR.check_sizes).problems()
    for config in every_config(SPACE, target):
        if not NATIVE.invalid(problem(1, block_n(config)), config, target):
            assert not all(NATIVE.invalid(size, config, target) for size in sizes), config


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx1100", "sm_90"])
def test_a_sample_agrees_at_wave32(passes, arch):
    passes("smoothquant", f"cpu:{arch}", sizes=["21x510", "7x8176"], max_configs=8)


@pytest.mark.slow
@pytest.mark.parametrize("shape", CK_SHAPES, ids=lambda shape: "-".join(shape.values()))
def test_the_shapes_that_ck_tests(passes, device, shape):
    strides = {name: shape[name] for name in ("x_stride", "y_stride")}
    passes("smoothquant", device, sizes=[f"{shape['m']}x{shape['n']}"], options=strides, max_configs=4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("options", [{"rounding": "nearest"}, {"out": "fp8"}], ids=str)
def test_each_output_format(passes, device, dtype, options):
    passes("smoothquant", device, sizes=["70x5008"], dtype=dtype, options=options, max_configs=3)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx90a", "gfx950"])
def test_fp8_in_software_and_as_ocp(passes, arch):
    passes("smoothquant", f"cpu:{arch}", sizes=["19x13", "9x512"], options={"out": "fp8"}, max_configs=1)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(16, 1100), st.integers(0, 9), st.integers(0, 9), st.sampled_from(["gfx942", "sm_90"]))
def test_wide_vectors_serve_any_width_and_strides(passes, tmp_path, n, x_gap, y_gap, arch):
    (tmp_path / "sweep.toml").write_text(
        "[[space]]\nthread_per_block_m = 2\nthread_per_block_n = 64\nrepeat_n = 3\n"
        "recompute = [false, true]\n"
        "[[space]]\nthread_per_block_n = 64\nvector_n = 4\ntwo_pass = true\n"
    )
    options = {"x_stride": n + x_gap, "y_stride": n + y_gap}
    results = passes(
        "smoothquant", f"cpu:{arch}", sizes=[f"9x{n}"], options=options, sweep=tmp_path / "sweep.toml"
    )
    assert len(results) == 4


def test_an_odd_width_is_tuned_with_wide_vectors():
    assert {config.vector_n for config in list(SPACE.choose(problem(1000, 4099), GFX942).configs)[1:]} == {
        4,
        8,
    }


BLOCK_FP8 = {"out": "fp8", "group": 128, "smooth": False, "out_max": 224}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "dtype", "options"),
    [
        ("gfx942", "bf16", BLOCK_FP8),
        ("gfx942", "fp16", {"out": "fp8_ocp", "group": 32, "x_stride": 1156, "y_stride": 1160}),
        ("gfx90a", "bf16", {"out": "fp8_ocp", "smooth": False, "x_stride": 1153}),
        ("gfx1100", "bf16", {"group": 64, "rounding": "nearest", "out_max": 100.5}),
        ("sm_90", "bf16", {"out": "fp8_ocp", "group": 128, "smooth": False}),
    ],
)
def test_groups_and_the_other_options_of_quantised_models(passes, arch, dtype, options):
    results = passes(
        "smoothquant", f"cpu:{arch}", sizes=["13x1152"], dtype=dtype, options=options, max_configs=6
    )
    assert len(results) == 6


@pytest.mark.parametrize(
    ("options", "scales", "codes"),
    [
        (BLOCK_FP8, [2, 0.25], [224, -56, 224, 8]),
        (BLOCK_FP8 | {"out": "fp8_ocp", "out_max": 0}, [1, 0.125], [448, -112, 448, 16]),
    ],
)
def test_the_reference_scales_each_group_to_out_max(options, scales, codes):
    x = np.zeros((1, 256), np.float32)
    x[0, [0, 127, 128, 255]] = 448, -112, 56, 2
    bounds = OPERATOR.reference(problem(1, 256, **options), {"x": x}, GFX942)
    for bound in ("low", "high"):
        np.testing.assert_allclose(getattr(bounds["yscale"], bound), [scales], rtol=1e-6)
        np.testing.assert_allclose(getattr(bounds["qy"], bound)[0, [0, 127, 128, 255]], codes, rtol=1e-6)


@pytest.mark.parametrize(
    ("n", "options", "reason"),
    [
        (200, {"group": 128}, "n must be a multiple of the group, 128"),
        (256, {"group": 128, "x_stride": 257}, "both strides must be multiples of 4"),
        (256, {"out": "fp8", "out_max": 448}, "at most 240 for fp8_fnuz"),
        (256, {"out_max": 128}, "at most 127 for int8"),
        (256, {"out_max": -1}, "at least 1"),
    ],
)
def test_impossible_options_are_refused_with_the_rule(n, options, reason):
    selection = Selection(OPERATOR, [f"4x{n}"], None, options)
    with pytest.raises(InputError, match=reason):
        selection.require_support(selection.problems()[0], GFX942)


@pytest.mark.parametrize("n", [128, 7168, 1 << 22])
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_groups_have_a_valid_baseline_at_any_width(arch, n):
    size, target = problem(3, n, group=128, x_stride=n + 4), find_target(arch)
    assert NATIVE.invalid(size, NATIVE.baseline(size, target), target) is None


def test_without_padding(passes, device):
    params = {"pad_n": [False], "thread_per_block_n": [256]}
    results = passes("smoothquant", device, sizes=["5x4096"], params=params, max_configs=6)
    assert {result.config.two_pass for result in results[1:]} == {True, False}


@settings(max_examples=40)
@given(
    st.integers(1, 1 << 20),
    st.integers(1, 1 << 18),
    st.integers(0, 9),
    st.sampled_from([*PRECOMPILED, "sm_90"]),
)
def test_every_size_has_a_valid_baseline_and_rivals(m, n, gap, arch):
    target, size = find_target(arch), problem(m, n, x_stride=n + gap)
    choice = SPACE.choose(size, target)
    assert choice.configs[0] == NATIVE.baseline(size, target)
    assert NATIVE.invalid(size, choice.configs[0], target) is None
    assert len(choice.configs) > 1


@pytest.mark.parametrize(
    ("n", "expected"),
    [
        (64, (1, 4, 64, 1, False)),
        (127, (2, 4, 64, 1, False)),
        (1000, (1, 2, 128, 8, False)),
        (2734, (6, 1, 256, 2, False)),
        (4096, (2, 1, 256, 8, False)),
        (4100, (4, 1, 256, 4, True)),
    ],
)
def test_the_baseline_is_what_ck_dispatches(n, expected):
    c = NATIVE.baseline(problem(7, n), GFX942)
    assert (c.repeat_n, c.thread_per_block_m, c.thread_per_block_n, c.vector_n, c.two_pass) == expected


@pytest.mark.parametrize(
    ("rounding", "low", "high"),
    [
        ("truncate", [126, -63, 10, 19], [127, -63, 10, 20]),
        ("nearest", [127, -64, 11, 20], [127, -63, 11, 20]),
    ],
)
def test_the_reference_allows_two_values_only_at_a_boundary(rounding, low, high):
    inputs = {"x": np.float32([[127, -63.5, 10.75, 20]]), "smscale": np.full(4, 2, np.float32)}
    bounds = OPERATOR.reference(problem(1, 4, rounding=rounding), inputs, GFX942)
    assert (bounds["qy"].low.tolist(), bounds["qy"].high.tolist()) == ([low], [high])
    assert 2 - 1e-6 < bounds["yscale"].low.item() < 2 < bounds["yscale"].high.item() < 2 + 1e-6
