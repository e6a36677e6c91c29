import csv
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.bench.encoding import encode_bounds
from cktune.core.errors import InputError
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.rotary import native as rotary
from cktune.operators.rotary.definition import OPERATOR
from cktune.spec.problem import describe, make_problem
from cktune.spec.tensor import DTYPES
from cktune.workloads.selection import Selection
from tests.bench.planted import plant
from tests.search.spaces import every_config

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
MLA = {"kv_heads": 1, "q_head_stride": 192, "k_stride": 576, "table_dtype": "fp32", "position_dtype": "int32"}
# A token's heads are followed by a longer gap than lies between them.
UNEVEN = MLA | {"q_stride": 1000, "kv_heads": 2, "k_head_stride": 80}


def problem(tokens, heads, head_dim, **options):
    return make_problem(OPERATOR, {"tokens": tokens, "heads": heads, "head_dim": head_dim}, options=options)


@pytest.mark.slow
def test_every_config_of_the_default_sweep_agrees_with_numpy(passes, device):
    checked = {result.config for result in passes("rotary", device)}
    assert {
        c for c in every_config(SPACE, GFX942) if not NATIVE.invalid(problem(1, 1, 128), c, GFX942)
    } <= checked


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
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("bf16", MLA | {"style": "interleaved"}),
        ("fp16", UNEVEN | {"rotary_dim": 48, "table_stride": 48}),
        ("bf16", {"q_head_stride": 72, "q_stride": 4 * 72 + 64}),
    ],
    ids=["MLA", "uneven gaps", "no gap between tokens"],
)
def test_slices_of_heads(passes, device, dtype, options):
    params = {**ONE_SHAPE, "vector": [1, 8]}
    passes("rotary", device, sizes=["70x5x64", "1x5x64"], dtype=dtype, options=options, params=params)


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
    head_gaps=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    style=st.sampled_from(STYLES),
)
def test_any_size_agrees_with_numpy(passes, device, size, kv_heads, untouched, gap, head_gaps, style):
    tokens, heads, pairs = size
    head_dim = 2 * pairs + untouched
    q_head_stride, k_head_stride = (head_dim + each for each in head_gaps)
    options = {
        "style": style,
        "rotary_dim": 2 * pairs,
        "kv_heads": kv_heads,
        "q_head_stride": q_head_stride,
        "k_head_stride": k_head_stride if kv_heads else 0,
        "q_stride": heads * q_head_stride + gap,
        "k_stride": kv_heads * (k_head_stride + gap),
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


@pytest.mark.parametrize("dtype", OPERATOR.dtypes)
def test_with_fp32_tables_either_product_may_be_rounded_even_where_they_cancel(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1, 2, (2, 500)).astype(DTYPES[dtype]).astype(float)
    cos = rng.uniform(0.1, 0.5, 500).astype(np.float32)
    sin = (a * cos / b * (1 + rng.uniform(-1e-5, 1e-5, 500))).astype(np.float32)
    inputs = {
        "q": np.stack([a, b], -1)[:, None],
        "cos": cos[:, None],
        "sin": sin[:, None],
        "positions": np.arange(500),
    }

    def accepted(values, table_dtype):
        bounds = OPERATOR.reference(problem(500, 1, 2, table_dtype=table_dtype), inputs, GFX942)["q"]
        bounds, values = encode_bounds(bounds, dtype), values.astype(np.float32).astype(DTYPES[dtype])
        return (bounds.low[:, 0, 0] <= values) & (values <= bounds.high[:, 0, 0])

    for first, second in itertools.product((np.float32, np.float64), repeat=2):
        result = (a * cos).astype(first).astype(float) - (b * sin).astype(second)
        assert accepted(result, "fp32").all()
        # The bounds for 16-bit tables allow for no rounded product.
        assert accepted(result, "same").all() == (first == second == np.float64)
    assert not accepted(a * cos - b * sin + 2.0**-20, "fp32").any()


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"q_head_stride": 64}, ""),
        ({"q_head_stride": 192, "q_stride": 384}, "q_head_stride=192"),
        ({"kv_heads": 2, "k_head_stride": 64, "k_stride": 128}, "kv_heads=2"),
        ({"kv_heads": 1, "k_head_stride": 576}, "kv_heads=1 k_stride=576"),
    ],
)
def test_a_layout_has_one_spelling(options, label):
    assert describe(OPERATOR, problem(4, 2, 64, **options)).partition("bf16")[2].strip() == label


def test_bandwidth_counts_the_tables_and_positions_in_their_types_and_no_gaps():
    assert OPERATOR.work(problem(10, 3, 64, **MLA)).bytes == 10 * (2 * 4 * 64 * 2 + 2 * 32 * 4 + 4)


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
        ("partner = C::interleaved ? 1 : half", "partner = int(a.q_head_stride) / 2"),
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


STORE = "    sweep_span<D::rows>(\n            [&](int r) { x[r].rotated("
FAULTS = {
    "q's head stride ignored": ("u32(a.q_head_stride)", "u32(a.rotary_dim)", MLA, r"gap after q\[\d, 0\]"),
    "k has q's head stride": ("u32(a.k_head_stride)", "u32(a.q_head_stride)", UNEVEN, "of k"),
    "reads in the gap": (
        STORE,
        "(void)*(volatile u16*)(a.q + 64);" + STORE,
        MLA,
        r"it read in the gap after q\[0, 0\]",
    ),
    "writes in the gap": (STORE, "a.q[191] = X{};" + STORE, MLA, r"it wrote in the gap after q\[0, 0\]"),
    "writes in an uneven gap": (
        STORE,
        "a.q[7 * a.q_stride + 256] = X{};" + STORE,
        UNEVEN,
        r"it wrote in the gap after q\[7, 1\]",
    ),
    "writes after the last head": (STORE, "a.q[448] = X{};" + STORE, UNEVEN, "in the gap after row 0 of q"),
    "one wrong element": (
        STORE,
        "if (coord.token(a, 0) == 5 && coord.first_head == 2 && pair == 4)"
        " for (Pairs& each : x) each.part[1].set(1, X{});" + STORE,
        UNEVEN,
        r"q\[5, 2, 5\] is .* \(2 of 1,536 wrong\)",
    ),
    "table rounded to fp16": (
        "to_float(by.sin[i])",
        "to_float(from_float<fp16>(by.sin[i]))",
        MLA,
        r"q\[.* is",
    ),
    "int32 read as int64": ("const typename C::Position*", "const i64*", MLA, "it read"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("right", "wrong", "options", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_on_slices_of_heads_is_caught(check, tmp_path, right, wrong, options, reason):
    operator = plant(tmp_path / "planted", right, wrong, name="rotary")
    [result] = check(operator, "cpu", sizes=["8x3x64"], options=options, max_configs=1)
    assert result.status == "wrong"
    assert re.search(reason, result.reason), result.reason


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"rotary_dim": 66}, "at most head_dim"),
        ({"rotary_dim": 0}, "rotary_dim must be a whole number from 1"),
        ({"q_stride": 127}, "q_stride must be at least"),
        ({"kv_heads": 1, "k_stride": 63}, "k_stride must be at least"),
        ({"k_stride": 64}, "k_stride needs kv_heads"),
        ({"q_head_stride": 63}, "q_head_stride must be at least head_dim"),
        ({"kv_heads": 1, "k_head_stride": 63}, "k_head_stride must be at least head_dim"),
        ({"q_head_stride": 192, "q_stride": 255}, "q_stride must be at least 256"),
        ({"kv_heads": 4, "k_head_stride": 2**31 - 1}, r"within 2\^32 elements"),
        ({"k_head_stride": 64}, "k_head_stride needs kv_heads"),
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
