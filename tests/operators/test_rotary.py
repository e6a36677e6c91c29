import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.core.errors import InputError
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.rotary import native as rotary
from cktune.operators.rotary.definition import OPERATOR
from cktune.spec.problem import make_problem
from cktune.workloads.selection import Selection

NATIVE = OPERATOR.implementations[0]
SPACE = Selection(OPERATOR).spaces[0]
GFX942 = find_target("gfx942")
STYLES = ["half", "interleaved"]
# The distinct shapes of Composable Kernel's own smoke test, with tokens = batch x seqlen_q.
CK_SHAPES = list(
    csv.DictReader((Path(__file__).parents[1] / "data/ck_rotary_shapes.csv").read_text().split())
)
ONE_SHAPE = {
    "thread_per_block_token": [4],
    "thread_per_block_head": [4],
    "thread_per_block_dim": [4],
    "repeat_token": [2],
    "repeat_head": [3],
    "cache_hint": ["none"],
}


def problem(tokens, heads, head_dim, **options):
    return make_problem(OPERATOR, {"tokens": tokens, "heads": heads, "head_dim": head_dim}, options=options)


@pytest.mark.slow
def test_every_config_of_the_default_sweep_agrees_with_numpy(passes, device):
    checked = {result.config for result in passes("rotary", device)}
    assert {c for c in SPACE.configs(GFX942) if not NATIVE.invalid(problem(1, 1, 128), c, GFX942)} <= checked


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx1100", "sm_90"])
def test_a_sample_agrees_at_wave32(passes, arch):
    passes("rotary", f"cpu:{arch}", sizes=["9x13x96"], options={"kv_heads": 3}, max_configs=4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", OPERATOR.dtypes)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("vector", [1, 8])
def test_views_of_fused_tensors(passes, device, dtype, style, vector):
    qkv = (5 + 2 + 2) * 80
    options = {
        "style": style,
        "rotary_dim": 48,
        "kv_heads": 2,
        "q_stride": qkv,
        "k_stride": qkv,
        "table_stride": 48,
    }
    params = {**ONE_SHAPE, "vector": [vector]}
    passes("rotary", device, sizes=["70x5x80"], dtype=dtype, options=options, params=params)


@pytest.mark.slow
@pytest.mark.parametrize("shape", CK_SHAPES, ids=lambda shape: "-".join(shape.values()))
def test_the_shapes_that_ck_tests(passes, device, shape):
    options = {name: shape[name] for name in ("kv_heads", "rotary_dim", "style")}
    passes(
        "rotary",
        device,
        sizes=["{tokens}x{heads}x{head_dim}".format(**shape)],
        options=options,
        max_configs=2,
    )


@pytest.mark.slow
@settings(max_examples=25)
@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 14), st.integers(1, 40)),
    kv_heads=st.integers(0, 4),
    untouched=st.integers(0, 9),
    gap=st.integers(0, 4),
    style=st.sampled_from(STYLES),
)
def test_any_size_agrees_with_numpy(passes, device, size, kv_heads, untouched, gap, style):
    tokens, heads, pairs = size
    head_dim = 2 * pairs + untouched
    options = {
        "style": style,
        "rotary_dim": 2 * pairs,
        "kv_heads": kv_heads,
        "q_stride": heads * head_dim + gap,
        "k_stride": kv_heads * (head_dim + gap),
        "table_stride": pairs + gap,
    }
    params = {**ONE_SHAPE, "vector": [1]}
    passes("rotary", device, sizes=[f"{tokens}x{heads}x{head_dim}"], options=options, params=params)


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 1 << 20), st.integers(1, 128), st.integers(1, 256).map(lambda half: 2 * half)),
    st.sampled_from(STYLES),
    st.sampled_from([*PRECOMPILED, "sm_90"]),
)
def test_every_size_has_a_valid_baseline_and_rivals(size, style, arch):
    target, chosen = find_target(arch), problem(*size, style=style)
    configs = SPACE.choose(chosen, target).configs
    assert NATIVE.invalid(chosen, configs[0], target) is None
    assert len(configs) > 1


@pytest.mark.parametrize("head_dim", [32, 80, 128, 256])
def test_the_baseline_is_cks_tile(head_dim):
    size = problem(100, 8, head_dim)
    plan = NATIVE.plan(size, NATIVE.baseline(size, GFX942), GFX942)
    assert plan.details == {"tokens_per_block": 64, "heads_per_block": 1, "block_size": 256}
    assert plan.launches[0].grid == (2 * 8, 1)


@pytest.mark.parametrize(
    ("style", "expected"), [("half", [-3, -2, 1, -4, 5]), ("interleaved", [-2, 1, -3, -4, 5])]
)
def test_the_reference_turns_a_quarter_and_a_half(style, expected):
    inputs = {
        "q": np.array([[[1.0, 2, 3, 4, 5]]]),
        "cos": np.array([[1.0, 1], [0, -1]]),
        "sin": np.array([[0.0, 0], [1, 0]]),
        "positions": np.array([1]),
    }
    bounds = OPERATOR.reference(problem(1, 1, 5, rotary_dim=4, style=style), inputs, GFX942)["q"]
    np.testing.assert_allclose([bounds.low[0, 0], bounds.high[0, 0]], [expected] * 2, rtol=2e-7)


@pytest.mark.parametrize("tokens", [1, 61, 5000])
def test_timing_reads_a_table_row_for_every_token(tokens):
    size = problem(tokens, 2, 8)
    positions = OPERATOR.inputs(size, np.random.default_rng(0))["positions"]
    assert len(set(positions)) == tokens
    assert 0 <= positions.min() <= positions.max() < OPERATOR.tensors(size, GFX942)["cos"].shape[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("position[t] * a.table_stride", "coord.token(a, t) * a.table_stride"),
        ("partner = C::interleaved ? 1 : half", "partner = int(a.head_dim) / 2"),
        ("int(a.heads + a.kv_heads)", "int(a.heads)"),
        ("-b * sin", "to_float(from_float<X>(-b * sin))"),
    ],
    ids=["positions ignored", "partner at head_dim/2", "k skipped", "product rounded to 16 bits"],
)
def test_a_planted_fault_is_caught(check, monkeypatch, tmp_path, right, wrong):
    source = (rotary.KERNELS / "rotary/rotary.hip").read_text()
    assert right in source
    (tmp_path / "rotary").mkdir()
    (tmp_path / "rotary/rotary.hip").write_text(source.replace(right, wrong))
    monkeypatch.setattr(rotary, "KERNELS", tmp_path)
    [result] = check(
        "rotary", "cpu", sizes=["8x2x64"], options={"rotary_dim": 32, "kv_heads": 1}, max_configs=1
    )
    assert result.status == "wrong"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"rotary_dim": 66}, "at most head_dim"),
        ({"rotary_dim": 0}, "rotary_dim must be a whole number from 1"),
        ({"q_stride": 127}, "q_stride must be at least"),
        ({"kv_heads": 1, "k_stride": 63}, "k_stride must be at least"),
        ({"k_stride": 64}, "k_stride needs kv_heads"),
        ({"table_stride": 31}, "table_stride must be at least"),
    ],
)
def test_impossible_problems_are_refused(options, reason):
    with pytest.raises(InputError, match=reason):
        problem(4, 2, 64, **options)


@pytest.mark.slow
def test_an_odd_rotary_dim_exits_2(cli):
    done = cli("run", "rotary", "--sizes", "4x2x64", "-O", "rotary_dim=31", status=2)
    assert "rotary_dim must be even" in " ".join(done.stderr.split())
