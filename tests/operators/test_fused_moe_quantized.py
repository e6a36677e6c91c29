"""The kernels for quantised weights, against the reference."""

import pytest

from cktune.build.builder import Builder
from cktune.core.errors import InputError
from cktune.devices.targets import find_target
from cktune.operators.fused_moe.definition import OPERATOR
from cktune.spec.gemm import warp_tiles_of
from cktune.workloads.selection import Selection
from tests.bench.planted import plant
from tests.operators.test_fused_moe import both, sweep_of

# No tile divides these widths, and the 4-bit rows are an odd number of chunks.
SIZES = {"fp8_block": "3x384x256x4x2", "fp8_channel": "3x272x80x4x2", "4 bits": "3x288x96x4x2"}
FORMATS = {
    "fp8_block": {},
    "fp8_channel": {},
    "mxfp4": {},
    "mxfp4_a4": {},
    "int4": {"group_size": 32, "zero_point": True},
}
DIRECT = {"pipeline": "direct", "block_m": 16} | both(
    block_n=64, block_k=256, warp_per_block_n=2, warp_per_block_k=2
)
SPLIT = {"pipeline": "split", "block_m": 16} | both(block_n=64, block_k=128)
WGMMA = SPLIT | {"block_m": 128, "block_n0": 128, "block_n1": 128}
WGMMA |= both(warp_tile="64xNx16", warp_per_block_m=4, warp_per_block_n=2)


def selection(folder, arch, quant, *spaces, size=None, **options):
    tile = both(warp_tile=warp_tiles_of(find_target(arch))[0])
    return {
        "sizes": [size or SIZES.get(quant, SIZES["4 bits"])],
        "sweep": sweep_of(folder, *(tile | space for space in spaces)),
        "dtype": options.pop("dtype", None),
        "options": {"quant": quant, **FORMATS[quant], **options},
    }


@pytest.mark.slow
@pytest.mark.parametrize("quant", FORMATS)
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_90"])
def test_each_format_on_each_chip(passes, tmp_path, arch, quant):
    dtype = "fp16" if arch in ("gfx90a", "gfx1201", "sm_80") else "bf16"
    results = passes("fused_moe", f"cpu:{arch}", **selection(tmp_path, arch, quant, DIRECT, dtype=dtype))
    assert [result.config.pipeline for result in results] == ["split", "direct"]


SHARED_K = SPLIT | both(block_n=32, block_k=256, warp_per_block_n=2, warp_per_block_k=2)
TALL = SPLIT | {"block_m": 96, "pipeline_depth": 3} | both(warp_per_block_m=2, warp_per_block_n=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "quant", "space", "options"),
    [
        ("gfx942", "fp8_block", SHARED_K, {"weight_fp8": "fnuz", "gating": "gate_only"}),
        ("gfx942", "fp8_channel", SPLIT | {"block_n0": 128}, {"scale_per": "tensor", "activation": "gelu"}),
        ("gfx942", "int4", SHARED_K, {"group_size": 64, "zero_point": False, "size": "3x320x192x4x2"}),
        ("gfx950", "fp8_block", TALL | {"block_n0": 128}, {"size": "70x128x128x2x2"}),
        ("gfx950", "mxfp4_a4", SHARED_K | {"block_n0": 16, "warp_per_block_n0": 1}, {"dtype": "fp16"}),
        ("gfx1100", "fp8_channel", SHARED_K, {"weight_fp8": "fnuz"}),
        ("sm_90", "fp8_block", WGMMA | {"pipeline_depth": 3}, {"size": "70x256x128x2x2"}),
        ("sm_90", "fp8_channel", WGMMA | {"pipeline_depth": 3}, {"size": "70x144x80x2x1"}),
        ("sm_90", "int4", SHARED_K, {"group_size": 128, "size": "3x384x128x4x2", "dtype": "fp16"}),
    ],
)
def test_other_tilings_and_options(passes, tmp_path, arch, quant, space, options):
    assert len(passes("fused_moe", f"cpu:{arch}", **selection(tmp_path, arch, quant, space, **options))) == 2


FAULTS = {
    "a wrong scale of the weights": (
        "fp8_block",
        "tile/mma_columns.hpp",
        "* (width / Format::row_group)",
        "",
    ),
    "the gate's scale for up": ("fp8_block", "gate_up.hpp", "scales_of(parts - 1)", "scales_of(0)"),
    "a neighbour's scale of a row": (
        "fp8_block",
        "tile/mma_scale_feed.hpp",
        "min(step * per_step + within,",
        "min(step * per_step + within + 1,",
    ),
    "a lost K step": ("fp8_block", "tile/mma_pipeline.hpp", "products.finish(gemm);", ""),
    "a negative zero read as NaN": (
        "fp8_channel",
        "tile/weight_layout.hpp",
        "if (code == 0x80) code = 0;",
        "",
    ),
    "activations scaled to 240": ("fp8_channel", "quantize.hpp", "? 224 :", "? 240 :"),
    "swapped nibbles": ("int4", "tile/platform/widen_amd.hpp", "bytes[i % 2]", "bytes[i ? i % 2 : 1]"),
    "the other row's zero point": ("int4", "tile/weight_layout.hpp", ">> row % 2 * 4", ""),
    "another rule for the scale": ("mxfp4_a4", "quantize.hpp", "(amax + 0x200000) >> 23", "amax >> 23"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(check, tmp_path, fault):
    quant, file, right, wrong = FAULTS[fault]
    operator = plant(tmp_path / "kernels", right, wrong, file, "fused_moe")
    size = SIZES.get(quant, SIZES["4 bits"])
    options = {"quant": quant, **FORMATS[quant]}
    (result,) = check(operator, "cpu:gfx942", sizes=[size], options=options, max_configs=1)
    assert result.status == "wrong"
    assert result.reason.startswith("out[")


def plan_of(size, quant, arch="gfx942", **values):
    (problem,) = Selection(OPERATOR, [size], options={"quant": quant}).problems()
    native, target = OPERATOR.implementations[0], find_target(arch)
    return native.plan(problem, native.baseline(problem, target).replace(**values), target)


@pytest.mark.parametrize(
    ("quant", "block_n0", "is_fused"),
    [
        ("fp8_block", 64, False),
        ("fp8_block", 128, True),
        ("fp8_channel", 128, False),
        ("fp8_channel", 256, True),
        ("mxfp4_a4", 64, True),
    ],
)
def test_the_first_gemm_quantises_y_where_its_tile_has_whole_groups(quant, block_n0, is_fused):
    plan = plan_of("64x512x256x4x2", quant, block_n0=block_n0)
    assert ("moe_quantize" in [launch.function for launch in plan.launches]) != is_fused
    assert ("y" in plan.workspaces) != is_fused


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "block_m"), [("gfx90a", 32), ("gfx942", 128), ("gfx950", 128), ("gfx1201", 16)]
)
def test_the_chip_has_the_instructions_and_the_main_loop_stays_in_registers(arch, block_m):
    kernels = [
        plan_of("64x512x256x4x2", quant, arch, block_m=block_m).launches[1].kernel for quant in FORMATS
    ]
    with Builder(find_target(arch)) as builder:
        builder.request(kernels)
        assert [builder.get(kernel).usage[kernel.symbol].spill_bytes for kernel in kernels] == [0] * len(
            FORMATS
        )


@pytest.mark.parametrize("quant", FORMATS)
def test_the_layout_is_one_copy_of_the_weights_and_all_that_the_kernels_read(quant):
    size = "4x2048x1024x8x2"
    (problem,) = Selection(OPERATOR, [size], options={"quant": quant}).problems()
    weights = {n: t for n, t in OPERATOR.tensors(problem, find_target("gfx942")).items() if n.startswith("w")}
    plan = plan_of(size, quant)
    assert sum(plan.layout.buffers.values()) == sum(tensor.span_bytes for tensor in weights.values())
    assert not weights.keys() & {value for launch in plan.launches for value in launch.arguments.values()}


@pytest.mark.parametrize(
    ("size", "options", "rule"),
    [
        ("1x2880x2880x4x2", {"quant": "fp8_block"}, "multiples of 128, the columns that share a scale"),
        ("1x64x48x4x2", {"quant": "mxfp4"}, "multiples of 32"),
        ("1x128x96x4x2", {"quant": "int4", "group_size": 64}, "multiples of 64"),
        ("1x128x128x4x2", {"quant": "mxfp4", "group_size": 32}, "group_size is only for quant=int4"),
        ("1x128x128x4x2", {"weight_fp8": "fnuz"}, "only for quant=fp8_block or fp8_channel"),
    ],
)
def test_a_problem_that_the_format_cannot_take_is_refused_with_the_rule(size, options, rule):
    with pytest.raises(InputError, match=rule):
        Selection(OPERATOR, [size], options=options).problems()


def test_fnuz_weights_are_refused_where_the_chip_would_misread_them():
    chosen = Selection(OPERATOR, ["1x128x128x4x2"], options={"quant": "fp8_block", "weight_fp8": "fnuz"})
    with pytest.raises(InputError, match="give it weights in e4m3fn"):
        chosen.choices(chosen.problems(), find_target("gfx950"))
