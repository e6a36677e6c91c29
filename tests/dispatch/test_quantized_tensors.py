"""What `call` and `prepare` read from the tensors of the quantised MoE, and how they refuse wrong ones."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e4m3fnuz, float8_e8m0fnu

from cktune import InputError
from cktune.devices.targets import find_target
from cktune.dispatch.tensors.arguments import read_arguments
from cktune.dispatch.tensors.infer_problem import read_tensors
from cktune.operators.registry import find_operator
from cktune.spec.problem import make_problem

MOE, TARGET = find_operator("fused_moe"), find_target("gfx942")
SIZE = {"tokens": 3, "hidden": 512, "intermediate": 384, "experts": 4, "topk": 2}
BATCH = {
    "x": np.zeros((3, 512), bfloat16),
    "topk_ids": np.zeros((3, 2), np.int32),
    "topk_weights": np.zeros((3, 2), np.float32),
    "out": np.zeros((3, 512), bfloat16),
}


def pair(suffix, first, second, dtype):
    return {f"w1{suffix}": np.zeros(first, dtype), f"w2{suffix}": np.zeros(second, dtype)}


def grouped(suffix, group, dtype, rows=1):
    return pair(suffix, (4, 768 // rows, 512 // group), (4, 512 // rows, 384 // group), dtype)


FP8, FNUZ, PACKED = grouped("", 1, float8_e4m3fn), grouped("", 1, float8_e4m3fnuz), grouped("", 2, np.uint8)
BLOCK_SCALES = grouped("_scale", 128, np.float32, rows=128)
BLOCK = FP8 | BLOCK_SCALES
CHANNEL = FP8 | pair("_scale", (4, 768), (4, 512), np.float32)
TENSOR_SCALES = pair("_scale", 4, 4, np.float32)
MXFP4 = PACKED | grouped("_scale", 32, np.uint8)
INT4 = PACKED | grouped("_scale", 32, bfloat16)
ZEROS = grouped("_zero", 32, np.uint8, rows=2)


def problem(dtype=None, size=SIZE, **options):
    return make_problem(MOE, size, dtype, options)


def read(weights, *, tuned=(), prepare=False, **given):
    arguments = read_arguments(MOE, weights | given | ({} if prepare else BATCH))
    complete = (lambda values: {"tokens": 3, "topk": 2} | values) if prepare else None
    return read_tensors(MOE, TARGET, arguments.views, arguments.given, complete, tuned)


def swapped(tensors, copy=np.ascontiguousarray):
    return tensors | {n: copy(t.swapaxes(1, 2)) for n, t in tensors.items() if n.endswith("_scale")}


@pytest.fixture(params=[False, True], ids=["call", "prepare"])
def prepare(request):
    return request.param


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        (grouped("", 1, bfloat16), {}),
        (BLOCK, {"quant": "fp8_block"}),
        (FNUZ | BLOCK_SCALES, {"quant": "fp8_block", "weight_fp8": "fnuz"}),
        (CHANNEL, {"quant": "fp8_channel"}),
        (FP8 | pair("_scale", (4, 768, 1), (4, 512, 1), np.float32), {"quant": "fp8_channel"}),
        (FNUZ | TENSOR_SCALES, {"quant": "fp8_channel", "scale_per": "tensor", "weight_fp8": "fnuz"}),
        (MXFP4, {"quant": "mxfp4"}),
        (PACKED | grouped("_scale", 32, float8_e8m0fnu), {"quant": "mxfp4"}),
        (PACKED | grouped("_scale", 128, bfloat16), {"quant": "int4"}),
        (PACKED | grouped("_scale", 64, bfloat16), {"quant": "int4", "group_size": 64}),
        (INT4 | ZEROS, {"quant": "int4", "group_size": 32, "zero_point": True}),
        (
            INT4 | {name: INT4[name][:, :384].copy() for name in ("w1", "w1_scale")},
            {"quant": "int4", "group_size": 32, "gating": "gate_only"},
        ),
    ],
)
def test_the_format_is_read_from_the_tensors(weights, options, prepare):
    assert read(weights, prepare=prepare).problem == problem(**options)


def test_pytorchs_own_packed_types_are_taken():
    torch = pytest.importorskip("torch")
    kinds = {"": torch.float4_e2m1fn_x2, "_scale": torch.float8_e8m0fnu}
    weights = {name: torch.from_numpy(array).view(kinds[name[2:]]) for name, array in MXFP4.items()}
    assert read(weights, prepare=True).problem == problem(quant="mxfp4")
    with pytest.raises(InputError, match="w1 must be uint8, not float4_e2m1fn_x2"):
        read(weights, prepare=True, quant="int4")


def test_channel_scales_are_never_taken_for_flattened_block_scales():
    def huge(dtype, *shape):
        strides = [int(np.prod(shape[axis + 1 :])) * np.dtype(dtype).itemsize for axis in range(len(shape))]
        return np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, strides)

    # At this width a matrix has as many blocks as rows.
    weights = {"w1": huge(float8_e4m3fn, 2, 32768, 16384), "w2": huge(float8_e4m3fn, 2, 16384, 16384)}
    found = read(weights | pair("_scale", (2, 32768), (2, 16384), np.float32), prepare=True).problem
    assert found.quant == "fp8_channel"


def test_only_the_keyword_quantises_mxfp4s_activations(prepare):
    wide, narrow, other = (problem(quant=quant) for quant in ("mxfp4", "mxfp4_a4", "int4"))
    assert read(MXFP4, prepare=prepare, tuned=[narrow, wide]).problem == wide
    elsewhere = problem(size=SIZE | {"hidden": 1024}, quant="mxfp4")
    assert read(MXFP4, prepare=prepare, tuned=[narrow, elsewhere]).problem == wide
    assert read(MXFP4, prepare=prepare, tuned=[other, wide]).problem == wide
    assert read(MXFP4, prepare=prepare, tuned=[narrow], quant="mxfp4").problem == wide
    assert read(MXFP4, prepare=prepare, tuned=[wide, narrow], quant="mxfp4_a4").problem == narrow
    with pytest.raises(InputError, match=r"has only quant=mxfp4_a4, .* Say which you mean with quant="):
        read(MXFP4, prepare=prepare, tuned=[other, narrow])


def test_weights_that_show_no_dtype_get_the_one_that_was_tuned_for_them_whatever_the_hints():
    another_model = problem("bf16", SIZE | {"hidden": 1024}, quant="fp8_channel")
    tuned = [another_model, problem("fp16", quant="fp8_channel")]
    found = read(FNUZ | TENSOR_SCALES, prepare=True, tuned=tuned).problem
    assert (found.dtype, found.scale_per, found.weight_fp8) == ("fp16", "tensor", "fnuz")


def test_an_option_of_another_format_need_not_be_stated():
    assert {"quant", "group_size", "zero_point"} <= read(BLOCK).stated
    assert "activation" not in read(BLOCK).stated


def without(tensors, *names):
    return {name: tensor for name, tensor in tensors.items() if name not in names}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (
            MXFP4 | grouped("", 1, np.uint8),
            "with quant=mxfp4: w1 must have the shape (4, 768, 256), not (4, 768, 512). It holds two values",
        ),
        (INT4 | ZEROS | grouped("", 1, np.uint8), "w1 must have the shape (4, 768, 256), not (4, 768, 512)"),
        (
            MXFP4 | grouped("", 1, float4_e2m1fn),
            "w1 must be uint8 or float4_e2m1fn_x2, not float4_e2m1fn. It needs the shape (4, 768, 256), two",
        ),
        (
            INT4 | pair("", (4, 64, 768), (4, 48, 512), np.int32),
            "quant=int4 group_size=32: w1 must be uint8, not int32. It needs the shape (4, 768, 256), two",
        ),
        (swapped(INT4), "group_size=32: w1_scale must have the shape (4, 768, 16), not (4, 16, 768)"),
        (swapped(MXFP4, np.asarray), "mxfp4: w1_scale must have the shape (4, 768, 16), not (4, 16, 768)"),
        (swapped(BLOCK), "fp8_block: w1_scale must have the shape (4, 6, 4), not (4, 4, 6)"),
        (
            FP8 | pair("_scale", (4, 1, 768), (4, 1, 512), np.float32),
            "fp8_channel: w1_scale must have the shape (4, 768, 1), not (4, 1, 768)",
        ),
        (swapped(swapped(BLOCK), np.asarray), "w1_scale has strides (24, 1, 6), and only its first axis"),
        (
            without(BLOCK, "w1_scale"),
            "fp8_block: w1_scale is missing. Pass it with w1: it is float32, with the shape (4, 6, 4).",
        ),
        (
            without(INT4 | ZEROS, "w2_zero"),
            "zero_point=true: w2_zero is missing. Pass it with w2: it is uint8, with the shape (4, 256, 12).",
        ),
        (INT4 | grouped("_zero", 32, np.uint8), "w1_zero must have the shape (4, 384, 16), not (4, 768, 16)"),
        (FP8 | grouped("_scale", 128, bfloat16, 128), "fp8_block: w1_scale must be float32, not bfloat16"),
        (BLOCK | {"w2": FNUZ["w2"]}, "fp8_block: w2 must be float8_e4m3fn, not float8_e4m3fnuz"),
        (
            CHANNEL | {"w2_scale": TENSOR_SCALES["w2_scale"]},
            "w2_scale must have 3 axes, and its shape is (4,)",
        ),
        (MXFP4 | {"w1_zero": ZEROS["w1_zero"]}, "w1_zero has no place in this problem"),
        (
            grouped("", 1, bfloat16) | BLOCK_SCALES | {"quant": "none"},
            "w1_scale has no place in this problem",
        ),
        (MXFP4 | {"group_size": 32}, "group_size is only for quant=int4"),
        (INT4 | {"group_size": 64}, "w1_scale must have the shape (4, 768, 8), not (4, 768, 16)"),
        (
            pair("", (4, 384, 512), (4, 512, 192), float8_e4m3fn)
            | pair("_scale", (4, 3, 4), (4, 4, 2), np.float32),
            "must be multiples of 128, the columns that share a scale in fp8_block",
        ),
    ],
)
def test_a_wrong_tensor_is_refused_by_name_with_what_the_likeliest_format_needs(weights, message, prepare):
    with pytest.raises(InputError, match=re.escape(message)):
        read(weights, prepare=prepare)


def test_without_any_scales_the_export_says_which_format_was_meant(prepare):
    with pytest.raises(InputError, match=re.escape("w1_scale is missing") + r".*bfloat16.*\(4, 768, 8\)"):
        read(PACKED, prepare=prepare, tuned=[problem(quant="int4", group_size=64)])
