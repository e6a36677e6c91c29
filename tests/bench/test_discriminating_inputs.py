"""Faults that show only on some inputs are caught at the smallest sizes too."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cktune.spec.check_inputs import spread_columns
from tests.bench.planted import plant

STEP = "accumulate(amax, smooth(in.load(), smscale.load()));"
WEIGHT = "a.topk_weights[pair]"
POSITION = "a.positions[coord.token(a, t)]"
SIGMOID = {"activation": "sigmoid", "renormalize": True}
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
        "smoothquant.hip",
        "= tiny ? scale",
        "= !scale ? 1 : tiny ? scale",
    ),
    "a tiny row's scale": ("smoothquant", "1x64", {}, "smoothquant.hip", "tiny ? 0x1p64f : 1.0f", "1.0f"),
    "a lone routing weight ignored": (
        "fused_moe",
        "8x64x32x4x1",
        {},
        "sorting.hpp",
        WEIGHT,
        f"(topk > 1 ? {WEIGHT} : 1)",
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
    "a sigmoid that underflows": ("topk", "1x160x8", SIGMOID, "keys.hpp", "fmin(row_max, 0.0f)", "0.0f"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(check, device, tmp_path, fault):
    name, size, options, file, right, wrong = FAULTS[fault]
    operator = plant(tmp_path, right, wrong, file, name)
    (result,) = check(name, device, sizes=[size], options=options, max_configs=1)
    assert result.status == "ok"
    (result,) = check(operator, device, sizes=[size], options=options, max_configs=1)
    assert result.status in ("wrong", "edge")


@given(cols=st.integers(1, 1 << 17), per_case=st.integers(1, 300))
def test_spread_columns_leave_no_long_stretch_out(cols, per_case):
    columns = spread_columns(cols, per_case, np.random.default_rng(cols))
    assert columns.shape[1] == per_case and len(columns) <= 61
    ordered = np.sort(columns, axis=None)
    assert (ordered[0], ordered[-1]) == (0, cols - 1)
    assert np.diff(ordered).max(initial=0) <= max(cols / 60, 36) + 16
