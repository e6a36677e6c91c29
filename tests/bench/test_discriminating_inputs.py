"""Faults that show only on some inputs are caught at the smallest sizes too."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.spec.check_inputs import spread_columns
from cktune.workloads.selection import Selection
from tests.bench.planted import plant
from tests.search.spaces import every_config

STEP = "accumulate(amax, smooth(rows.in.load_zero_or_nearest(), load_smscale(rows.smscale)));"
WEIGHT = "a.topk_weights[pair]"
POSITION = "a.positions[coord.token(a, t)]"
SIGMOID = {"activation": "sigmoid", "renormalize": True}
ID = "static_cast<const u32*>(topk_ids)[pair_of(i)]"

FAULTS = {
    "a maximum forgotten at each tile": (
        "smoothquant",
        "1x8192",
        {},
        "smoothquant.hip",
        STEP,
        "amax = {};" + STEP,
    ),
    "one tile left out of the maximum": (
        "smoothquant",
        "1x28672",
        {},
        "smoothquant.hip",
        STEP,
        "if (step != 3)" + STEP,
    ),
    "a zero row's scale": (
        "smoothquant",
        "1x64",
        {},
        "quantise.hpp",
        "tiny ? scale *",
        "!scale ? 1 : tiny ? scale *",
    ),
    "a tiny row's scale": ("smoothquant", "1x64", {}, "quantise.hpp", "tiny ? 0x1p64f : 1.0f", "1.0f"),
    "a huge row scaled up like a tiny one": (
        "smoothquant",
        "1x64",
        {},
        "quantise.hpp",
        "< 0x1p-64f;",
        "< 0x1p-64f || bit_cast<float>(amax) > 0x1p64f;",
    ),
    "a NaN for a row of zeros": (
        "smoothquant",
        "1x64",
        {"out": "fp8"},
        "smoothquant.hip",
        "rows.out.move(a.grid_rows, 0);",
        "if (thread_id() == 0 && a.yscale[0] == 0) a.qy[0].bits = fp8_is_ocp ? 0x7F : 0x80;",
    ),
    "an id of -1 taken for an expert": (
        "fused_moe",
        "1x64x32x4x1",
        {},
        "routing.hpp",
        ID,
        f"max(i32({ID}), 0)",
    ),
    "an id past the last expert wrapped round": (
        "fused_moe",
        "1x64x32x4x1",
        {},
        "routing.hpp",
        ID,
        f"{ID} == experts ? 0 : {ID}",
    ),
    "ids narrowed to 16 bits": ("fused_moe", "1x64x32x4x1", {}, "routing.hpp", ID, f"u16({ID})"),
    "64-bit ids narrowed": (
        "fused_moe",
        "1x64x32x4x1",
        {"index_dtype": "int64"},
        "routing.hpp",
        "id >> 32 ? none : u32(id)",
        "u32(id)",
    ),
    "a lone routing weight ignored": (
        "fused_moe",
        "8x64x32x4x1",
        {},
        "sorting.hpp",
        WEIGHT,
        f"(a.topk > 1 ? {WEIGHT} : 1)",
    ),
    "small routing weights dropped": (
        "fused_moe",
        "8x64x32x16x8",
        {},
        "sorting.hpp",
        WEIGHT,
        f"({WEIGHT} < 0.03f ? 0 : {WEIGHT})",
    ),
    "tiny routing weights dropped": (
        "fused_moe",
        "1x64x32x4x2",
        {},
        "sorting.hpp",
        WEIGHT,
        f"({WEIGHT} < 1e-9f ? 0 : {WEIGHT})",
    ),
    "a zero weight taken for none": (
        "fused_moe",
        "1x64x32x4x2",
        {},
        "sorting.hpp",
        WEIGHT,
        f"({WEIGHT} ? {WEIGHT} : 1)",
    ),
    "weights clamped to 1": ("fused_moe", "1x64x32x4x2", {}, "sorting.hpp", WEIGHT, f"fmin({WEIGHT}, 1)"),
    "positions of 16 bits": ("rotary", "16x2x64", {}, "rotary.hip", POSITION, f"u16({POSITION})"),
    "positions of 20 bits": ("rotary", "1x2x64", {}, "rotary.hip", POSITION, f"({POSITION} & 0xFFFFF)"),
    "a part of the row skipped": (
        "topk",
        "1x8192x1",
        {},
        "streaming.hpp",
        "if (vector >= row.vectors) return;",
        "if (vector >= row.vectors || vector / 32 == 19) return;",
    ),
    "a sigmoid shifted by the runner-up": (
        "topk",
        "1x2048x50",
        SIGMOID,
        "row.hpp",
        "K::value(best[0])",
        "K::value(best[1])",
    ),
    "a sigmoid that underflows": ("topk", "1x160x8", SIGMOID, "keys.hpp", "fmin(row_max, 0.0f)", "0.0f"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(check, device, tmp_path, fault):
    name, size, options, file, right, wrong = FAULTS[fault]
    operator = plant(tmp_path, right, wrong, file, name)
    (result,) = check(name, device, sizes=[size], options=options, max_configs=1)
    assert result.status == "ok"
    (result,) = check(operator, device, sizes=[size], options=options, max_configs=1)
    assert result.status in ("wrong", "edge")


# Each is right at most sizes, so one of `cktune check`'s own has to suit it.
SIZE_FAULTS = {
    "a last tile of one column": (
        "smoothquant",
        {"two_pass": True, "thread_per_block_n": 256, "repeat_n": 2, "vector_n": 1},
        "smoothquant.hip",
        "D::block_n - 1)",
        "D::block_n - 2)",
    ),
    "a last batch of winners that is not full": (
        "topk",
        {"block_size": 64, "lanes_per_row": 2},
        "streaming.hpp",
        "a.rows && slot < k",
        "a.rows && slot <= k",
    ),
    "more pairs than sorting has threads": (
        "fused_moe",
        {"block_m": 16, "block_n0": 128, "block_k0": 64, "block_n1": 64, "block_k1": 128},
        "sorting.hpp",
        "min(first + i * threads, end - 1)",
        "min(first, end - 1)",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", SIZE_FAULTS)
def test_the_check_sizes_show_a_fault_to_the_config_that_has_it(check, tmp_path, fault):
    name, values, file, right, wrong = SIZE_FAULTS[fault]
    operator = plant(tmp_path, right, wrong, file, name)
    config = operator.implementations[0].config(**values)
    results = check(operator, "cpu", params={key: [value] for key, value in config.items()})
    assert "wrong" in [result.status for result in results if result.config == config]


def test_a_threshold_that_is_one_place_too_high_is_caught_at_one_row(check, device, tmp_path):
    operator = plant(tmp_path, "own) == k - 1", "own) == k - 2", "filter.hpp", "topk")
    config = operator.implementations[0].config(pipeline="filter", block_size=64, issues_per_step=2)
    results = check(operator, device, sizes=["1x1024x50"], params={key: [v] for key, v in config.items()})
    assert [result.status for result in results if result.config == config] in (["wrong"], ["edge"])


def test_a_rotary_config_that_suits_no_check_size_still_gets_tokens_for_several_blocks():
    operator, target = find_operator("rotary"), find_target("gfx942")
    selection = Selection(operator, operator.check_sizes)
    last, native = selection.problems()[-1], operator.implementations[0]
    configs = [c for c in every_config(selection.spaces[0], target) if not native.invalid(last, c, target)]
    assert {config.vector for config in configs} == {1, 2, 4, 8}
    assert last.tokens > 2 * max(config.thread_per_block_token * config.repeat_token for config in configs)


@given(cols=st.integers(1, 1 << 17), per_case=st.integers(1, 300))
def test_spread_columns_leave_no_long_stretch_out(cols, per_case):
    columns = spread_columns(cols, per_case, np.random.default_rng(cols))
    assert columns.shape[1] == per_case and len(columns) <= 61
    ordered = np.sort(columns, axis=None)
    assert (ordered[0], ordered[-1]) == (0, cols - 1)
    assert np.diff(ordered).max(initial=0) <= max(cols / 60, 36) + 16
