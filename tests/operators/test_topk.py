import csv
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.api.build import shipped_kernels
from cktune.bench.cases import make_cases
from cktune.core.errors import InputError
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.topk import launches as topk_launches
from cktune.operators.topk.definition import OPERATOR
from cktune.operators.topk.reference import stable_top
from cktune.spec.problem import make_problem
from cktune.workloads.selection import Selection
from tests.search.spaces import every_config

NATIVE = OPERATOR.implementations[0]
SPACE = Selection(OPERATOR).spaces[0]
GFX942 = find_target("gfx942")
# The shapes of Composable Kernel's own smoke test.
CK_SHAPES = list(csv.DictReader((Path(__file__).parents[1] / "data/ck_topk_shapes.csv").read_text().split()))
PIPELINES = {
    "wave": {"lanes_per_row": 8},
    "block": {"pipeline": "block", "block_size": 192, "issues_per_step": 2},
    "filter": {"pipeline": "filter", "block_size": 192, "issues_per_step": 4, "groups_per_thread": 2},
    "split": {"pipeline": "filter", "block_size": 64, "issues_per_step": 2, "blocks_per_row": 3},
}


def problem(rows, cols, k, dtype=None, **options):
    return make_problem(OPERATOR, {"rows": rows, "cols": cols, "k": k}, dtype, options)


def sweep_of(folder, *names, **more):
    """A sweep file with one config for each of these pipelines."""
    spaces = [{**PIPELINES[name], **more} for name in names or PIPELINES]
    text = "".join("[[space]]\n" + "".join(f"{n} = {v!r}\n" for n, v in space.items()) for space in spaces)
    (folder / "sweep.toml").write_text(text)
    return folder / "sweep.toml"


@pytest.mark.slow
def test_every_config_of_the_default_sweep_agrees_with_numpy(passes, device):
    checked = {result.config for result in passes("topk", device)}
    assert {
        c for c in every_config(SPACE, GFX942) if not NATIVE.invalid(problem(1, 8, 1), c, GFX942)
    } <= checked


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx1100", "sm_90"])
def test_each_pipeline_at_wave32(passes, arch, tmp_path):
    options = {"activation": "softmax"}
    results = passes("topk", f"cpu:{arch}", sizes=["5x1000x50"], options=options, sweep=sweep_of(tmp_path))
    assert len(results) == 1 + len(PIPELINES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "activation", "renormalize"),
    [
        ("fp32", "none", False),
        ("fp16", "none", True),
        ("fp32", "softmax", False),
        ("bf16", "softmax", True),
        ("fp16", "sigmoid", False),
        ("bf16", "sigmoid", True),
    ],
)
def test_each_pipeline_with_each_activation(passes, device, tmp_path, dtype, activation, renormalize):
    options = {"activation": activation, "renormalize": renormalize, "x_stride": 512, "out_stride": 23}
    results = passes(
        "topk", device, sizes=["13x504x19"], dtype=dtype, options=options, sweep=sweep_of(tmp_path)
    )
    assert len(results) == 1 + len(PIPELINES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "dtype", "size", "options"),
    [
        ("gfx942", "bf16", "37x248x8", {"activation": "softmax", "x_stride": 256, "out_stride": 9}),
        ("gfx942", "fp32", "11x100x5", {"activation": "sigmoid", "renormalize": True}),
        ("gfx1100", "fp16", "11x200x16", {"activation": "softmax", "renormalize": True}),
        ("sm_90", "fp16", "11x136x3", {"renormalize": True}),
        ("sm_90", "bf16", "11x72x1", {"activation": "softmax"}),
    ],
)
def test_the_network_pipeline(passes, tmp_path, arch, dtype, size, options):
    sweep = tmp_path / "sweep.toml"
    sweep.write_text(
        "[[space]]\npipeline = 'network'\nblock_size = 64\n"
        "lanes_per_row = [1, 2, 8]\nprefilter = [false, true]"
    )
    results = passes("topk", f"cpu:{arch}", sizes=[size], dtype=dtype, options=options, sweep=sweep)
    assert {result.config.prefilter for result in results[1:]} == {False, True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        ("bf16", ["2x65536x3", "2x65544x3", "2x262144x64"]),
        ("fp16", ["2x8192x3", "2x8200x3", "2x65536x3", "2x65544x3"]),
    ],
)
def test_vocabularies_and_the_widths_where_keys_grow(passes, device, tmp_path, dtype, sizes):
    passes(
        "topk", device, sizes=sizes, dtype=dtype, sweep=sweep_of(tmp_path, "filter", "split", block_size=64)
    )


@pytest.mark.slow
@pytest.mark.parametrize("shape", CK_SHAPES, ids=lambda shape: "-".join(shape.values()))
def test_the_shapes_that_ck_tests(passes, device, shape):
    options = {name: shape[name] for name in ("x_stride", "out_stride", "activation")}
    passes("topk", device, sizes=["{rows}x{cols}x{k}".format(**shape)], options=options, max_configs=2)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.integers(1, 9), st.integers(1, 64), st.integers(0, 80) | st.integers(1100, 6000), st.integers(0, 3))
def test_any_size_agrees_with_numpy(passes, device, tmp_path, rows, k, spare, gap):
    options = {"x_stride": k + spare + gap, "out_stride": k + gap}
    sweep = sweep_of(tmp_path, bytes_per_issue=2)
    passes("topk", device, sizes=[f"{rows}x{k + spare}x{k}"], options=options, sweep=sweep)


@settings(max_examples=100)
@given(
    st.integers(1, 1 << 20),
    st.integers(1, 300) | st.integers(1, 1 << 18),
    st.integers(1, 64),
    st.sampled_from(OPERATOR.dtypes),
    st.sampled_from([*PRECOMPILED, "sm_90"]),
)
def test_every_size_has_a_valid_baseline_and_rivals(rows, cols, k, dtype, arch):
    target, size = find_target(arch), problem(rows, cols, min(k, cols), dtype)
    configs = SPACE.choose(size, target).configs
    assert NATIVE.invalid(size, configs[0], target) is None
    assert len(configs) > 1


@pytest.mark.parametrize(("cols", "lanes", "issues"), [(8, 8, 1), (17, 32, 1), (99, 64, 2), (180, 64, 3)])
def test_the_baseline_is_cks_dispatch(cols, lanes, issues):
    size = problem(100, cols, 2)
    config = NATIVE.baseline(size, GFX942)
    assert config == NATIVE.config(bytes_per_issue=2, issues_per_col=2, block_size=256, lanes_per_row=lanes)
    assert NATIVE.plan(size, config, GFX942).details.issues_per_row == issues


@given(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5]), min_size=1), st.data())
def test_the_reference_order_is_a_stable_sort_with_nan_first(row, data):
    k = data.draw(st.integers(1, len(row)))
    expected = sorted(range(len(row)), key=lambda col: (0, 0) if math.isnan(row[col]) else (1, -row[col]))
    assert stable_top(np.array([row]), k).tolist() == [expected[:k]]


@pytest.mark.parametrize(
    ("activation", "renormalize", "expected"),
    [
        ("none", False, [math.log(4), math.log(3)]),
        ("none", True, [math.log(4, 12), math.log(3, 12)]),
        ("softmax", False, [0.4, 0.3]),
        ("softmax", True, [4 / 7, 3 / 7]),
        ("sigmoid", False, [0.8, 0.75]),
        ("sigmoid", True, [16 / 31, 15 / 31]),
    ],
)
def test_the_reference_values_are_right_and_tight(activation, renormalize, expected):
    size = problem(1, 4, 2, "fp32", activation=activation, renormalize=renormalize)
    bounds = OPERATOR.reference(size, {"x": np.log([[1, 4, 2, 3]])}, GFX942)
    assert bounds["indices"].low.tolist() == [[1, 3]]
    np.testing.assert_allclose([bounds["values"].low[0], bounds["values"].high[0]], [expected] * 2, rtol=1e-5)


@pytest.mark.parametrize("dtype", OPERATOR.dtypes)
@pytest.mark.parametrize("size", [(500, 8, 8), (500, 128, 8), (3, 131072, 64)], ids=str)
def test_ordinary_inputs_have_no_ties_in_the_top_k_plus_one(dtype, size):
    x = OPERATOR.inputs(problem(*size, dtype), np.random.default_rng(0))["x"].astype(np.float32)
    assert (np.diff(np.sort(x)[:, -size[2] - 1 :]) > 0).all()


def test_edge_cases_leave_little_unspecified():
    for case in make_cases(OPERATOR, problem(60, 128, 8, activation="softmax"), GFX942, 0):
        assert not (case.bounds["values"].low > case.bounds["values"].high).any(), case.edge


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "right", "wrong", "status", "blamed"),
    [
        ("keys.hpp", ") - negative +", ") - negative - (bits == 1u << 31) * 0x10000 +", "edge", "with ties"),
        ("row.hpp", "any_nan |= x != x", "any_nan = false", "edge", "with NaN and +inf"),
        ("filter.hpp", "if (found <= capacity) return;", "return;", "edge", "with sorted rows"),
        ("row.hpp", "inside = vector < vectors", "inside = vector + 1 < vectors", "wrong", "values["),
    ],
    ids=["signed zeros", "NaN ignored", "overflow ignored", "tail skipped"],
)
def test_a_planted_fault_is_caught(check, monkeypatch, tmp_path, file, right, wrong, status, blamed):
    source = shutil.copytree(topk_launches.KERNELS / "topk", tmp_path / "topk", ignore=_objects) / file
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    monkeypatch.setattr(topk_launches, "KERNELS", tmp_path)
    result = check("topk", "cpu", sizes=["3x4096x64"], sweep=sweep_of(tmp_path, "filter"))[-1]
    assert result.status == status
    assert blamed in result.reason


def _objects(folder, names):
    return [name for name in names if not name.endswith((".hip", ".hpp"))]


@pytest.mark.parametrize(
    ("size", "options", "reason"),
    [
        ((4, 100, 65), {}, "k must be at most 64"),
        ((4, 100, 8), {"x_stride": 99}, "x_stride must be at least cols"),
        ((4, 100, 8), {"out_stride": 7}, "out_stride must be at least k"),
    ],
)
def test_impossible_problems_are_refused(size, options, reason):
    with pytest.raises(InputError, match=reason):
        problem(*size, **options)


def test_k_over_cols_exits_2(cli):
    assert "k must be at most cols" in " ".join(
        cli("run", "topk", "--sizes", "4x8x9", status=2).stderr.split()
    )


@pytest.mark.parametrize("arch", PRECOMPILED)
def test_every_pipeline_ships_precompiled(arch):
    functions = {kernel.function for kernel in shipped_kernels(OPERATOR, find_target(arch))}
    pipelines = ("wave", "network", "block", "filter", "split_scan", "split_select")
    assert functions == {f"topk_{name}" for name in pipelines}
