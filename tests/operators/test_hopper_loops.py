"""The tile library's loops for sm_90, at the depths, K steps and widths that the shipped sweeps leave out."""

import pytest

from tests.bench.planted import plant
from tests.operators.test_fused_moe import both, sweep_of

MMA = {"block_m": 16, "block_n": 32, "warp_per_block_n": 2, "warp_tile": "16x16x16"}
WGMMA = {"block_m": 64, "block_n": 32, "warp_per_block_m": 4, "warp_per_block_n": 1, "warp_tile": "64xNx16"}
WIDENING = {"pipeline": "split", "block_m": 64} | both(
    block_n=48, block_k=128, warp_per_block_m=4, warp_per_block_n=1, warp_tile="64xNx16"
)
BLOCKS = {"quant": "fp8_block"}
# Each is an operator, a size, options and a config. A ring's K goes round it, and ends within a batch.
CASES = {
    "a ring of 2 at depth 2": ("gemm", "3x24x1408", BLOCKS, WGMMA | {"block_k": 128, "pipeline_depth": 2}),
    "a ring of 2 at depth 5": ("gemm", "3x24x1664", BLOCKS, MMA | {"block_k": 128, "pipeline_depth": 5}),
    "a ring of 3 at depth 6": ("gemm", "3x24x2176", BLOCKS, MMA | {"block_k": 128, "pipeline_depth": 6}),
    "3 groups a step": ("gemm", "3x24x2432", BLOCKS, WGMMA | {"block_k": 384, "pipeline_depth": 3}),
    "17 groups a step": ("gemm", "3x24x4480", BLOCKS, MMA | {"block_k": 2176, "pipeline_depth": 2}),
    "80 columns": ("gemm", "3x104x80", {"quant": "int8"}, WGMMA | {"block_n": 80}),
    # The first GEMM has three steps and part of a fourth. The second has one.
    "int4": ("fused_moe", "3x416x128x2x1", {"quant": "int4", "group_size": 32, "zero_point": True}, WIDENING),
    "mxfp4": ("fused_moe", "3x160x32x2x1", {"quant": "mxfp4"}, WIDENING | {"pipeline_depth": 3}),
}
RING, WIDEN = "tile/mma_scale_feed.hpp", "tile/mma_pipeline_widening.hpp"
FAULTS = {
    "a ring that is a batch short": ("a ring of 3 at depth 6", RING, "% ring *", "% (ring - 1) *"),
    "one tile of widened weights": ("int4", WIDEN, "(step & 1) * View::extent", "0"),
}


def status_of(check, folder, case, operator=None):
    name, size, options, space = CASES[case]
    sweep = sweep_of(folder, space)
    results = check(operator or name, "cpu:sm_90", sizes=[size], sweep=sweep, options=options)
    (own,) = (result for result in results if space.items() <= dict(result.config).items())
    return own.status


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_result_is_right(check, tmp_path, case):
    assert status_of(check, tmp_path, case) == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_race_on_lds_is_caught(check, tmp_path, fault):
    case, file, right, wrong = FAULTS[fault]
    operator = plant(tmp_path / "kernels", right, wrong, file, CASES[case][0])
    assert status_of(check, tmp_path, case, operator) == "wrong"
