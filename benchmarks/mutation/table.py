"""What the mutants of each operator run on. To measure another operator, add an entry to OPERATORS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Subject:
    """One config with one set of options. It also runs at the sizes that `cktune check` would give it."""

    config: str
    """The parameters that are not at their default, as NAME=VALUE with spaces between."""
    one_row: str
    ordinary: str
    options: Mapping[str, object] = field(default_factory=dict)
    dtype: str = "bf16"
    target: str = "gfx942"


@dataclass(frozen=True)
class Entry:
    mutants: int
    """How many mutants that compile are drawn from the files of kernels/OPERATOR."""
    distorted: Sequence[str]
    """The inputs that are distorted, in the search for a fault that the check missed."""
    subjects: Sequence[Subject]
    """The cheapest come first. Between them they should reach every line, and run each loop more than once:
    a mutant can have the original's code only because no config here needs what it broke."""
    headers: Sequence[str] = ()
    """The tile library's files that are mutated instead of the operator's."""
    operator: str = ""
    """The operator that runs those."""


_GPT_OSS: dict[str, object] = {"gating": "interleaved", "activation": "swiglu_oai", "limit": 2, "bias": True}
_SHARD: dict[str, object] = {"global_experts": 24, "index_dtype": "int64"}
_DIRECT = (
    "pipeline=direct block_m=16 block_n0=64 block_k0=256 warp_per_block_n0=1 warp_per_block_k0=2 "
    "block_n1=128 block_k1=256 warp_per_block_n1=1 warp_per_block_k1=2"
)
_SPLIT = "pipeline=split block_m=64 block_k0=128 warp_per_block_n0=2 block_k1=128 warp_per_block_n1=2"
_BIASED = {"bias": True, "renormalize": True, "scale": 2.5}
_WMMA = "warp_tile0=16x16x16 warp_tile1=16x16x16"
_SMALL_GEMM = "block_m=16 block_n=32 warp_per_block_n=2 group_m=2 chiplets=2"
_WGMMA = (
    "pipeline=split block_m=64 warp_per_block_m0=4 warp_per_block_m1=4 warp_per_block_n0=1 "
    "warp_per_block_n1=1 warp_tile0=64xNx16 warp_tile1=64xNx16 block_n0=48 block_n1=48"
)

OPERATORS = {
    "smoothquant": Entry(
        70,
        ("x", "smscale"),
        (
            Subject("repeat_m=2 thread_per_block_n=128 max3=false", "1x1024", "64x1024"),
            # Vectors do not divide these two's rows, so they are peeled.
            Subject("thread_per_block_m=2 thread_per_block_n=64", "1x509", "32x509"),
            Subject(
                "recompute=true thread_per_block_n=64 repeat_n=5 vector_n=4",
                "1x1023",
                "16x1023",
                {"x_stride": 1027, "y_stride": 1030},
                target="sm_90",
            ),
            Subject(
                "thread_per_block_n=128 repeat_n=2 persistent=1", "1x2048", "32x2048", {"out": "fp8"}, "fp16"
            ),
            Subject(
                "recompute=true repeat_n=2 vector_n=4 persistent=1 cache_hint=both",
                "1x2048",
                "32x2048",
                {"rounding": "nearest", "x_stride": 2064, "y_stride": 2080},
            ),
            Subject("two_pass=true thread_per_block_n=128 vector_n=4", "1x8192", "32x2048"),
            Subject(
                "thread_per_block_m=2 thread_per_block_n=64 repeat_m=2 repeat_n=2 vector_n=4",
                "1x1152",
                "16x1152",
                {"out": "fp8_ocp", "group": 128, "smooth": False, "out_max": 224},
            ),
            Subject("thread_per_block_n=64", "1x1056", "16x1056", {"group": 32}, "fp16", "gfx1201"),
            Subject("two_pass=true thread_per_block_n=64", "1x2047", "16x2047", target="sm_90"),
            Subject("thread_per_block_n=64 persistent=1", "1x512", "32x512", target="sm_90"),
            Subject(
                "two_pass=true thread_per_block_m=2 thread_per_block_n=64 repeat_n=4 vector_n=1 persistent=1",
                "1x1025",
                "16x1025",
                {"x_stride": 8208},
            ),
        ),
    ),
    "rotary": Entry(
        90,
        ("q", "cos"),
        (
            Subject(
                "thread_per_block_token=2 thread_per_block_head=8 repeat_token=2 repeat_head=2",
                "1x32x128",
                "32x8x128",
                {"kv_heads": 4, "q_head_stride": 264, "k_head_stride": 272},
            ),
            Subject(
                "thread_per_block_token=16 thread_per_block_head=2 thread_per_block_dim=4 repeat_head=2",
                "1x32x128",
                "32x8x128",
                {"style": "interleaved", "rotary_dim": 64, "table_stride": 64, "q_stride": 4160},
                "fp16",
            ),
            Subject(
                "thread_per_block_token=4 thread_per_block_head=2 repeat_head=4 vector=1 cache_hint=both",
                "1x8x64",
                "32x8x64",
                {"style": "interleaved", "kv_heads": 1},
            ),
        ),
    ),
    "topk": Entry(
        85,
        ("x", "bias"),
        (
            Subject(
                "block_size=64 lanes_per_row=4 issues_per_col=2",
                "1x128x8",
                "64x128x8",
                {"activation": "softmax", "renormalize": True},
            ),
            Subject(
                "block_size=64 lanes_per_row=8 launch_type=1",
                "1x128x6",
                "64x128x6",
                {"activation": "softmax"},
                "fp32",
            ),
            Subject(
                "pipeline=network block_size=64 lanes_per_row=4",
                "1x128x6",
                "64x128x6",
                {"activation": "softmax", "renormalize": True},
            ),
            Subject(
                "pipeline=network block_size=64 lanes_per_row=4 prefilter=true",
                "1x128x8",
                "64x128x8",
                {"activation": "softmax"},
                "fp16",
                "sm_90",
            ),
            Subject(
                "pipeline=network block_size=64 lanes_per_row=8 prefilter=true",
                "1x128x8",
                "32x128x8",
                {"out_stride": 24},
                "fp32",
                "sm_90",
            ),
            Subject(
                "pipeline=filter block_size=128 issues_per_step=4 groups_per_thread=4",
                "1x16000x50",
                "4x8192x8",
            ),
            Subject(
                "pipeline=filter issues_per_step=2 groups_per_thread=2 block_size=128 blocks_per_row=12",
                "1x12288x8",
                "2x12288x50",
                {"activation": "softmax"},
                "fp16",
                "gfx1201",
            ),
            Subject(
                "pipeline=block block_size=128 issues_per_step=4",
                "1x8192x8",
                "4x4096x8",
                {"activation": "softmax"},
            ),
            Subject(
                "pipeline=filter block_size=64 issues_per_step=2",
                "1x1024x50",
                "8x1024x8",
                {"activation": "sigmoid", "renormalize": True, "out_stride": 72},
                "fp16",
                "gfx1201",
            ),
            Subject("pipeline=block block_size=128 issues_per_step=4", "1x4096x4", "2x4096x8"),
            Subject(
                "pipeline=filter block_size=64 bytes_per_issue=2 issues_per_step=4", "1x1001x8", "4x1001x8"
            ),
            Subject("block_size=64 lanes_per_row=1", "1x8x2", "128x8x2", {"activation": "sigmoid"}, "fp16"),
            Subject("pipeline=network block_size=64 lanes_per_row=1 prefilter=true", "1x64x2", "128x64x2"),
            Subject("pipeline=network block_size=64 lanes_per_row=16", "1x128x4", "16x128x4"),
            Subject(
                "pipeline=network block_size=64 lanes_per_row=8 prefilter=true",
                "1x256x8",
                "16x256x8",
                {**_BIASED, "activation": "sigmoid", "groups": 8, "top_groups": 4},
                "fp32",
            ),
            Subject(
                "block_size=64 lanes_per_row=4 issues_per_col=2 bytes_per_issue=4",
                "1x120x6",
                "32x120x6",
                {"activation": "softmax", "groups": 5, "top_groups": 3, "group_score": "max", "scale": 16},
                "fp32",
                "sm_90",
            ),
            Subject(
                "block_size=64 lanes_per_row=16",
                "1x120x6",
                "16x120x6",
                {**_BIASED, "activation": "sqrt_softplus", "index_dtype": "int64"},
            ),
            Subject(
                "pipeline=network block_size=64 lanes_per_row=16",
                "1x120x6",
                "16x120x6",
                {**_BIASED, "activation": "softmax", "groups": 3, "top_groups": 2, "out_stride": 24},
                "fp16",
            ),
            Subject(
                "pipeline=network block_size=64 lanes_per_row=8",
                "1x64x6",
                "16x64x6",
                {"activation": "softmax", "bias": True},
                "fp32",
            ),
        ),
    ),
    "fused_moe": Entry(
        90,
        ("x", "topk_weights"),
        (
            Subject(
                "pipeline=direct block_m=16 block_n0=64 block_k0=128 warp_per_block_n0=2 warp_per_block_k0=2 "
                "block_n1=64 block_k1=128 warp_per_block_n1=2 warp_per_block_k1=2",
                "1x272x144x4x2",
                "4x256x128x8x3",
            ),
            Subject(
                "pipeline=direct block_m=16 block_n0=64 block_k0=32 warp_per_block_n0=1 "
                "block_n1=64 block_k1=32 warp_per_block_n1=1 warp_tile0=16x16x16 warp_tile1=16x16x16",
                "1x64x64x4x1",
                "4x64x64x8x2",
                {"gating": "gate_only", "activation": "gelu"},
                "fp16",
                "sm_90",
            ),
            Subject(
                "block_m=16 block_n0=64 block_k0=64 block_n1=64 block_k1=64", "1x64x64x4x2", "16x64x64x4x2"
            ),
            Subject(
                "pipeline=split block_m=16 block_n0=32 block_k0=64 warp_per_block_n0=2 warp_per_block_k0=2 "
                "block_n1=64 block_k1=64 warp_per_block_n1=2 warp_per_block_k1=2 group_m=2 chiplets=2",
                "1x64x32x6x5",
                "16x64x64x4x2",
                {"gating": "gate_only", "activation": "gelu"},
                "fp16",
            ),
            Subject(
                "block_n0=64 block_k0=32 warp_per_block_n0=2 block_n1=64 block_k1=64 warp_per_block_n1=2 "
                "warp_tile0=16x16x16 warp_tile1=16x16x16 group_m=2 chiplets=2",
                "1x64x64x4x1",
                "16x64x64x4x2",
                target="sm_90",
            ),
            Subject(_DIRECT, "1x384x256x4x2", "2x128x128x4x3", {"quant": "fp8_block"}),
            Subject(
                f"{_DIRECT} {_WMMA}",
                "1x288x96x4x2",
                "2x64x64x4x3",
                {"quant": "int4", "group_size": 32, "zero_point": True},
                "fp16",
                "sm_90",
            ),
            Subject(
                f"{_DIRECT} {_WMMA} block_n0=32 block_n1=64",
                "1x2080x48x4x2",
                "2x64x64x4x3",
                {"quant": "fp8_channel"},
                target="gfx1100",
            ),
            Subject(_DIRECT, "1x288x96x4x2", "2x64x64x4x3", {"quant": "mxfp4_a4"}),
            Subject(
                f"{_SPLIT} block_n0=64", "1x160x96x2x1", "8x64x64x2x2", {"quant": "mxfp4_a4"}, target="gfx950"
            ),
            Subject(
                f"{_SPLIT} block_n0=64",
                "1x144x80x2x1",
                "8x64x96x2x2",
                {"quant": "fp8_channel", "scale_per": "tensor"},
            ),
            Subject(f"{_SPLIT} block_n0=128", "1x256x256x2x1", "8x128x128x2x2", {"quant": "fp8_block"}),
            Subject(_DIRECT, "1x144x80x2x3", "4x64x64x4x3", _GPT_OSS | _SHARD),
            Subject(_DIRECT, "1x128x128x2x3", "2x128x128x4x3", _GPT_OSS | _SHARD | {"quant": "fp8_block"}),
            Subject(
                f"{_SPLIT} block_n0=64",
                "1x144x80x2x3",
                "8x64x96x2x2",
                _SHARD | {"quant": "fp8_channel", "activation": "relu2", "weight_on": "input", "bias": True},
            ),
        ),
    ),
    "gemm": Entry(
        40,
        ("x", "x_scale"),
        (
            Subject("block_m=16 block_n=32 warp_per_block_n=2", "1x72x136", "40x72x256", {"bias": True}),
            Subject(f"{_SMALL_GEMM} split_k=7", "1x24x896", "20x520x448", {"quant": "int8", "bias": True}),
            Subject(_SMALL_GEMM, "1x72x144", "40x72x256", {"quant": "fp8_channel", "x_fp8": "ocp"}),
            Subject(
                f"{_SMALL_GEMM} split_k=2 warp_tile=16x16x16",
                "1x136x512",
                "20x136x256",
                {"quant": "fp8_block"},
                "fp16",
                "sm_80",
            ),
            Subject(
                "block_m=16 block_n=96 warp_per_block_n=2", "1x392x256", "20x264x256", {"quant": "fp8_block"}
            ),
        ),
    ),
    "widening": Entry(
        24,
        ("x", "topk_weights"),
        (
            Subject(
                f"{_WGMMA} block_k0=128 block_k1=128",
                "1x416x128x2x1",
                "4x416x160x2x1",
                {"quant": "int4", "group_size": 32, "zero_point": True},
                target="sm_90",
            ),
            Subject(f"{_SPLIT} block_n0=64", "1x416x96x2x1", "4x416x96x2x1", {"quant": "mxfp4"}),
            Subject(
                f"{_SPLIT} block_n0=64 {_WMMA}",
                "1x416x96x2x1",
                "4x416x96x2x1",
                {"quant": "mxfp4"},
                target="sm_90",
            ),
        ),
        ("mma_pipeline_widening.hpp", "mma_weight_feed.hpp"),
        "fused_moe",
    ),
    "feeds": Entry(
        24,
        ("x", "x_scale"),
        (
            Subject(
                f"{_SMALL_GEMM} warp_tile=16x16x16 block_k=128 pipeline_depth=6",
                "1x136x2176",
                "20x136x2176",
                {"quant": "fp8_block"},
                target="sm_90",
            ),
            Subject(
                "block_m=64 block_n=32 block_k=384 warp_per_block_m=4 warp_per_block_n=1 warp_tile=64xNx16",
                "1x136x2432",
                "70x40x2432",
                {"quant": "fp8_block"},
                target="sm_90",
            ),
            Subject(f"{_SMALL_GEMM} block_k=256", "1x136x640", "20x136x640", {"quant": "fp8_block"}),
        ),
        ("mma_feeds.hpp", "mma_pipeline.hpp", "mma_scale_feed.hpp"),
        "gemm",
    ),
}
