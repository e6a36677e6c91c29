"""CK's real templates, built for gfx942, against what is launched."""

from pathlib import Path

import pytest

from cktune.api.build import candidates_of
from cktune.build.amd_metadata import read_kernels
from cktune.build.builder import Builder
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.workloads.selection import Selection

GFX942 = find_target("gfx942")
EXAMPLE = str(Path(__file__).parents[3] / "examples" / "silu_mul" / "silu_mul.py")
MLA = {"q_head_stride": 192, "table_dtype": "fp32", "position_dtype": "int32"}


def built_baselines(operator, sizes, target=GFX942, **options):
    selection = Selection(find_operator(operator), sizes, options=options, max_configs=1, provider="ck")
    launches = [candidate.plan.launches[-1] for candidate in candidates_of(selection, target)]
    with Builder(target) as builder:
        builder.request(launch.kernel for launch in launches)
        return [
            (launch, read_kernels(builder.get(launch.kernel).image)[launch.kernel.symbol])
            for launch in launches
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "sizes", "options"),
    [
        pytest.param("smoothquant", ["7x1024", "7x8192"], {}, id="smoothquant, both pipelines"),
        pytest.param("topk", ["7x8x2"], {"activation": "sigmoid"}, id="topk"),
        pytest.param("rotary", ["7x3x64"], {}, id="rotary"),
        pytest.param("rotary", ["7x3x64"], MLA, id="rotary of MLA"),
        pytest.param("fused_moe", ["7x256x512x4x2"], {"gating": "gate_only"}, id="fused_moe"),
        pytest.param(EXAMPLE, ["7x1000"], {}, id="the example"),
    ],
)
def test_arguments_and_block_size_are_those_that_are_launched(ck_headers, operator, sizes, options):
    built = built_baselines(operator, sizes, **options)
    assert len({kernel[".name"] for _, kernel in built}) == len(sizes)
    for launch, kernel in built:
        (passed,) = (arg for arg in kernel[".args"] if not arg[".value_kind"].startswith("hidden"))
        assert launch.toolchain == "ck"
        assert (passed[".value_kind"], passed[".offset"]) == ("by_value", 0)
        assert passed[".size"] == 8 * len(launch.arguments)
        assert kernel[".max_flat_workgroup_size"] == launch.threads
        assert kernel[".wavefront_size"] == GFX942.wave_size
        assert not kernel[".uses_dynamic_stack"]
        # An entry that the compiler found to do nothing would have no use for registers.
        assert kernel[".vgpr_count"] > 8


@pytest.mark.slow
def test_it_compiles_for_rdna_where_ck_has_other_buffer_code(ck_headers):
    ((launch, kernel),) = built_baselines("rotary", ["7x3x32"], find_target("gfx1100"), style="interleaved")
    assert (kernel[".wavefront_size"], kernel[".max_flat_workgroup_size"]) == (32, launch.threads)


@pytest.mark.slow
def test_an_entry_does_not_compile_for_a_launch_that_ck_does_not_expect(ck_headers, compiler_errors):
    errors = compiler_errors(
        """
        #include "smoothquant.hip"
        #include "topk.hip"
        struct HalfTheThreads {
            using XDataType = ck_tile::fp16_t; using QYDataType = ck_tile::int8_t;
            using BlockTile = ck_tile::sequence<1, 256>; using ThreadPerBlock = BlockTile;
            using Vector = ck_tile::sequence<1, 1>;
            static constexpr bool kPadN = true, kTwoPass = false;
            static constexpr int threads = 128;
        };
        struct HalfTheRows {
            using InputType = ck_tile::fp16_t;
            static constexpr bool ActivationIsSoftmax = true;
            static constexpr int Experts = 8, IssuesPerCol = 2, BytesPerIssue = 2, LaunchType = 0;
            static constexpr int BlockSize = 256, threads = 256, rows_per_block = 32;
        };
        CkSmoothquant<HalfTheThreads> first;
        CkTopk<HalfTheRows> second;
        """,
        ck_headers,
    )
    assert "CK expects another block size" in errors
    assert "CK expects another grid" in errors
    assert "2 errors generated" in errors
