"""topk with a bias, groups, a scale, sqrt_softplus and int64 indices."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cktune.bench.cases import make_cases
from cktune.core.errors import InputError
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.registry import implementation_of
from cktune.operators.topk.definition import OPERATOR
from cktune.spec.problem import make_problem
from cktune.spec.sizes import parse_sizes
from cktune.workloads.selection import Selection
from tests.operators.routers import DEEPSEEK_V3, ROUTERS

GFX942 = find_target("gfx942")
SPACE = Selection(OPERATOR).spaces[0]


def problem(size, dtype="fp32", **options):
    return make_problem(OPERATOR, parse_sizes([size], OPERATOR.dimensions)[0], dtype, options)


def sweep_of(folder, *spaces):
    text = "".join("[[space]]\n" + space.replace(" ", "\n") + "\n" for space in spaces)
    (folder / "sweep.toml").write_text(text)
    return folder / "sweep.toml"


def plain_router(size, x, bias=0.0, fault=None):
    """The steps of a router one after the other in fp32, with one of them done wrong on request."""
    x, rows = x.astype(np.float32), np.arange(len(x))[:, None]
    scores = {
        "none": x,
        "softmax": np.exp(x) / np.exp(x).sum(axis=1, keepdims=True),
        "sigmoid": 1 / (1 + np.exp(-x)),
        "sqrt_softplus": np.sqrt(np.log1p(np.exp(x))),
    }[size.activation]
    choice = scores if fault == "no bias" else scores + bias
    grouped = choice.reshape(len(x), size.groups, -1)
    for_groups = scores.reshape(grouped.shape) if fault == "groups without the bias" else grouped
    count = 2 if (size.group_score == "top2") != (fault == "the other group score") else 1
    ranking = np.argsort(-np.sort(for_groups)[..., -count:].sum(axis=2), kind="stable")
    kept = size.top_groups + (fault == "a group too many") - (fault == "a group too few")
    grouped = grouped.copy()
    grouped[rows, ranking[:, kept:]] = 0 if fault == "mask of 0" else -np.inf
    indices = np.argsort(-grouped.reshape(x.shape), kind="stable")[:, : size.k]
    if fault == "order of the values":
        indices = indices[rows, np.argsort(-scores[rows, indices])]
    values = (choice if fault == "bias in the values" else scores)[rows, indices]
    early = size.scale if fault == "scale before renormalising" else 1
    if size.renormalize:
        values = values * early / (values * early).sum(axis=1, keepdims=True)
    return {"values": values * np.float32(size.scale / early), "indices": indices}


def passes_ordinary_cases(size, fault=None, seed=0):
    cases = (case for case in make_cases(OPERATOR, size, GFX942, seed) if case.edge is None)
    return all(
        ((case.bounds[name].low <= output) & (output <= case.bounds[name].high)).all()
        for case in cases
        for name, output in plain_router(size, **case.inputs, fault=fault).items()
    )


@pytest.mark.parametrize("name", ROUTERS)
def test_the_reference_accepts_a_plain_router(name):
    size, dtype, options = ROUTERS[name]
    assert passes_ordinary_cases(problem(size, dtype, **options))


@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *(("DeepSeek-V3", fault) for fault in ("no bias", "bias in the values", "groups without the bias")),
        *(("DeepSeek-V3", fault) for fault in ("the other group score", "mask of 0", "a group too many")),
        *(("DeepSeek-V3", fault) for fault in ("scale before renormalising", "order of the values")),
        *(
            ("DeepSeek-V2", fault)
            for fault in ("the other group score", "a group too many", "a group too few")
        ),
        *((name, fault) for name in ("DeepSeek-V4", "ERNIE") for fault in ("no bias", "bias in the values")),
    ],
)
def test_a_planted_fault_fails_the_ordinary_cases(name, fault, rows):
    size, dtype, options = ROUTERS[name]
    size = problem(size, dtype, **options).replace(rows=rows)
    assert not any(passes_ordinary_cases(size, fault, seed) for seed in range(2))


def test_the_reference_on_a_row_worked_by_hand():
    size = problem("1x6x3", **DEEPSEEK_V3 | {"groups": 3, "top_groups": 2})
    scores = np.array([[0.9, 0.1, 0.5, 0.6, 0.2, 0.7]])
    # Biased, the groups sum to -1.0, -0.9 and -0.5, so the best column of all is left out.
    bias = np.array([-1, -1, -1, -1, -0.4, -1], np.float32)
    bounds = OPERATOR.reference(size, {"x": np.log(scores / (1 - scores)), "bias": bias}, GFX942)
    assert bounds["indices"].low.tolist() == bounds["indices"].high.tolist() == [[4, 5, 3]]
    for end in (bounds["values"].low, bounds["values"].high):
        np.testing.assert_allclose(end, [[1 / 3, 7 / 6, 1]], rtol=1e-5)


@pytest.mark.parametrize(
    ("x", "renormalize", "expected"),
    [
        ([1e30, 0, -3], False, [1e15, math.sqrt(math.log(2)), math.sqrt(math.log1p(math.exp(-3)))]),
        ([-120, -130, -140], False, [math.exp(-60), math.exp(-65), math.exp(-70)]),
        ([-5000, -5000, -5000 - 2 * math.log(2)], True, [0.4, 0.4, 0.2]),
    ],
)
def test_sqrt_softplus_is_tight_where_softplus_would_overflow_or_underflow(x, renormalize, expected):
    size = problem("1x3x3", activation="sqrt_softplus", renormalize=renormalize)
    bounds = OPERATOR.reference(size, {"x": np.array([x], float)}, GFX942)["values"]
    np.testing.assert_allclose([bounds.low[0], bounds.high[0]], [expected] * 2, rtol=2e-5)


def test_a_tie_is_stable_and_only_a_near_tie_may_go_either_way():
    size = problem("3x4x1", activation="sigmoid", groups=2, top_groups=1)
    x = np.array([[1, 1, 1, 1], [0, 1, 1, 0], [0, 1, 1 + 2**-22, 0]], np.float32)
    bounds = OPERATOR.reference(size, {"x": x}, GFX942)["indices"]
    assert (bounds.low.tolist(), bounds.high.tolist()) == ([[0], [1], [0]], [[0], [1], [3]])


@pytest.mark.parametrize("name", ROUTERS)
def test_only_extreme_values_leave_an_order_open(name):
    size, dtype, options = ROUTERS[name]
    for case in make_cases(OPERATOR, problem(size, dtype, **options).replace(rows=127), GFX942, 0):
        open_share = (case.bounds["indices"].low != case.bounds["indices"].high).mean()
        assert open_share <= {None: 0, "huge and tiny values": 1}.get(case.edge, 0.1), case.edge


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arch"),
    [
        *zip(ROUTERS, ["gfx942", "gfx942", "sm_90", "gfx1100", "gfx942", "sm_90", "gfx942"], strict=True),
        ("DeepSeek-V3", "sm_90"),
    ],
)
def test_both_pipelines_route(passes, device, tmp_path, name, arch):
    size, dtype, options = ROUTERS[name]
    sweep = sweep_of(
        tmp_path,
        "block_size=64 lanes_per_row=4 launch_type=1",
        "pipeline='network' block_size=64 lanes_per_row=16",
        "pipeline='network' block_size=64 lanes_per_row=8 prefilter=true bytes_per_issue=8",
    )
    device = f"cpu:{arch}" if device == "cpu" else device
    assert len(passes("topk", device, sizes=[size], dtype=dtype, options=options, sweep=sweep)) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("renormalize", [False, True])
def test_every_pipeline_scales_sqrt_softplus_and_writes_int64(passes, device, tmp_path, renormalize):
    options = {"activation": "sqrt_softplus", "scale": 0.3, "index_dtype": "int64", "out_stride": 12}
    sweep = sweep_of(
        tmp_path,
        "block_size=64 lanes_per_row=4",
        "pipeline='network' block_size=64 lanes_per_row=8",
        "pipeline='block' block_size=64",
        "pipeline='filter' block_size=64",
    )
    options["renormalize"] = renormalize
    assert len(passes("topk", device, sizes=["9x120x11"], options=options, sweep=sweep)) == 5


@settings(max_examples=60)
@given(
    st.integers(1, 32),
    st.integers(2, 64),
    st.integers(1, 64),
    st.sampled_from(OPERATOR.dtypes),
    st.sampled_from([*PRECOMPILED, "sm_90"]),
)
def test_every_router_has_a_valid_baseline_and_a_sweep(groups, width, k, dtype, arch):
    kept, target = (groups + 1) // 2, find_target(arch)
    assume(groups * width >= 8)
    size = problem(
        f"64x{groups * width}x{min(k, kept * width)}", dtype, bias=True, groups=groups, top_groups=kept
    )
    choice = SPACE.choose(size, target)
    configs = choice.configs
    assert SPACE.implementation.invalid(size, configs[0], target) is None
    assert not choice.baseline_only
    assert {config.pipeline for config in configs} <= {"wave", "network"}


def test_keeping_every_group_is_the_plain_kernel():
    native, plain = SPACE.implementation, problem("4x256x8")
    config = native.baseline(plain, GFX942)
    assert native.plan(plain.replace(groups=8, top_groups=8), config, GFX942) == native.plan(
        plain, config, GFX942
    )


def test_the_work_counts_the_bias_once_and_the_wider_indices():
    assert OPERATOR.work(problem("10x64x4", bias=True, index_dtype="int64")).bytes == 10 * (256 + 48) + 256


@pytest.mark.parametrize(
    ("size", "options", "reason"),
    [
        ("4x64x4", {"top_groups": 2}, "top_groups must be at most groups, which is 1"),
        ("4x60x4", {"groups": 8}, "cols must be a multiple of groups, which is 8"),
        ("4x64x9", {"groups": 8}, "k must be at most 8, the columns in the top_groups"),
        ("4x8x1", {"groups": 8}, "top2 needs two columns in a group"),
        ("4x256x2", {"groups": 64}, "groups must be at most 32"),
        ("4x2049x2", {"bias": True}, "with a bias or groups, cols must be at most 2048"),
        ("4x8x1", {"scale": 0}, "scale must be positive"),
        ("4x8x1", {"scale": 1e39}, "within the range of fp32"),
    ],
)
def test_impossible_routers_are_refused(size, options, reason):
    with pytest.raises(InputError, match=reason):
        problem(size, **options)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"bias": True}, "no bias"),
        ({"groups": 8, "top_groups": 4}, "no groups"),
        ({"scale": 2.5}, "does not scale"),
        ({"index_dtype": "int64"}, "int32 indices"),
        ({"activation": "sqrt_softplus"}, "no sqrt_softplus"),
    ],
)
def test_ck_names_what_it_lacks(options, reason):
    size = problem("4x64x4", "bf16", **{"activation": "sigmoid", **options})
    assert reason in implementation_of(OPERATOR, "ck").unsupported(size, GFX942)
