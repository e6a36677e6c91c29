"""`prepare` and `call` on quantised weights as a server holds them, against a plain MoE in NumPy."""

import weakref

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e4m3fnuz, float8_e8m0fnu

from cktune import CktuneWarning, InputError
from cktune.spec.quantization import FORMATS
from cktune.spec.quantized_values import quantize_and_restore
from tests.dispatch.exports import entry

TOKENS, HIDDEN, WIDTH, EXPERTS, TOPK = 3, 256, 128, 3, 2
SHAPES = {"w1": (EXPERTS, 2 * WIDTH, HIDDEN), "w2": (EXPERTS, HIDDEN, WIDTH)}


def moe(**options):
    return entry("fused_moe", f"4x{HIDDEN}x{WIDTH}x{EXPERTS}x{TOPK}", **options)


def spread(values, shape):
    """Repeats each scale or zero point over the weights that share it."""
    values = values.astype(float).reshape(values.shape + (1,) * (3 - values.ndim))
    return np.kron(values, np.ones([whole // part for whole, part in zip(shape, values.shape, strict=True)]))


def fp8(scale_shape, dtype=float8_e4m3fn):
    def make(rng, shape):
        codes = (30 * rng.standard_normal(shape)).astype(dtype)
        scales = (rng.uniform(0.5, 2, scale_shape(*shape)) / 400).astype(np.float32)
        return {"": codes, "_scale": scales}, codes.astype(float) * spread(scales, shape)

    return make


def mxfp4(scale_dtype=np.uint8):
    def make(rng, shape):
        codes = rng.integers(16, size=shape, dtype=np.uint8)
        exponents = rng.integers(120, 123, (*shape[:2], shape[2] // 32), np.uint8)
        held = {"": codes[..., 0::2] | codes[..., 1::2] << 4, "_scale": exponents.view(scale_dtype)}
        return held, codes.view(float4_e2m1fn).astype(float) * spread(2.0 ** (exponents - 127.0), shape)

    return make


def int4(group, zero_point):
    def make(rng, shape):
        codes, groups = rng.integers(16, size=shape, dtype=np.uint8), (*shape[:2], shape[2] // group)
        scales = (rng.uniform(0.5, 2, groups) / 80).astype(bfloat16)
        zeros = rng.integers(16, size=groups, dtype=np.uint8) if zero_point else np.full(groups, 8)
        held = {"": codes[..., 0::2] | codes[..., 1::2] << 4, "_scale": scales}
        held |= {"_zero": zeros[:, 0::2] | zeros[:, 1::2] << 4} if zero_point else {}
        return held, (codes - spread(zeros, shape)) * spread(scales, shape)

    return make


def weights(make):
    """Returns the tensors for `prepare`, and the matrices that they stand for."""
    rng, held, exact = np.random.default_rng(0), {}, {}
    for name, shape in SHAPES.items():
        parts, exact[name] = make(rng, shape)
        held |= {name + suffix: array for suffix, array in parts.items()}
    return held, exact


def batch(dtype=bfloat16):
    rng = np.random.default_rng(1)
    return {
        "x": rng.standard_normal((TOKENS, HIDDEN)).astype(dtype),
        "topk_ids": np.argsort(rng.random((TOKENS, EXPERTS)))[:, :TOPK].astype(np.int32),
        "topk_weights": rng.random((TOKENS, TOPK), np.float32),
        "out": np.full((TOKENS, HIDDEN), np.nan, dtype),
    }


def error(quant, w1, w2, x, topk_ids, topk_weights, out):
    """Returns the greatest error in `out`, as a share of its greatest value."""

    def as_multiplied(rows):
        rule = FORMATS[quant].activations
        flat = rows.astype(x.dtype).reshape(-1, rows.shape[-1])
        return (quantize_and_restore(flat, rule) if rule else flat).astype(float).reshape(rows.shape)

    gate, up = np.split(np.einsum("tsih,th->tsi", w1[topk_ids], as_multiplied(x)), 2, axis=-1)
    y = as_multiplied(gate / (1 + np.exp(-gate)) * up)
    expected = np.einsum("ts,tshi,tsi->th", topk_weights, w2[topk_ids], y)
    return np.abs(out.astype(float) - expected).max() / np.abs(expected).max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (fp8(lambda e, n, k: (e, n // 128, k // 128)), {"quant": "fp8_block"}),
        (fp8(lambda e, n, k: (e, n // 128, k // 128), float8_e4m3fnuz), {"quant": "fp8_block"}),
        (fp8(lambda e, n, k: (e, n)), {"quant": "fp8_channel"}),
        (fp8(lambda e, n, k: (e, n, 1)), {"quant": "fp8_channel", "scale_per": "tensor"}),
        (fp8(lambda e, n, k: (e,), float8_e4m3fnuz), {"quant": "fp8_channel", "dtype": "fp16"}),
        (mxfp4(), {"quant": "mxfp4"}),
        (mxfp4(float8_e8m0fnu), {"quant": "mxfp4_a4"}),
        (int4(128, zero_point=False), {"quant": "int4"}),
        (int4(32, zero_point=True), {"quant": "int4", "group_size": 32, "zero_point": True}),
    ],
)
def test_each_format_finds_its_tuned_config_and_its_weights_can_be_freed(loaded, make, options):
    held, exact = weights(make)
    named = options if options["quant"] == "mxfp4_a4" else {}
    layer = loaded(moe(**options), strict=True).prepare("fused_moe", **held, **named, max_tokens=4)
    watched = {name: weakref.ref(array) for name, array in held.items()}
    # Whatever still read them would now go wrong.
    for name in watched:
        held.pop(name).view(np.uint8)[...] = 0xFF
    assert [name for name, array in watched.items() if array() is not None] == []
    layer.call(**(tensors := batch(np.float16 if "dtype" in options else bfloat16)))
    assert error(options["quant"], **exact, **tensors) < 0.02


@pytest.mark.slow
def test_an_export_with_both_kinds_of_mxfp4_runs_the_one_that_is_named(loaded):
    tuned, (held, exact) = loaded(moe(quant="mxfp4"), moe(quant="mxfp4_a4")), weights(mxfp4())
    tuned.prepare("fused_moe", **held, max_tokens=4).call(**(tensors := batch()))
    assert error("mxfp4", **exact, **tensors) < 0.02
    for quant, other in (("mxfp4", "mxfp4_a4"), ("mxfp4_a4", "mxfp4")):
        tuned.prepare("fused_moe", **held, max_tokens=4, quant=quant).call(**(tensors := batch()))
        assert error(quant, **exact, **tensors) < 0.02 < error(other, **exact, **tensors)


@pytest.mark.slow
def test_pytorchs_packed_types_run_without_prepare(loaded):
    torch = pytest.importorskip("torch")
    held, exact = weights(mxfp4())
    kinds = {"": torch.float4_e2m1fn_x2, "_scale": torch.float8_e8m0fnu}
    packed = {name: torch.from_numpy(array).view(kinds[name[2:]]) for name, array in held.items()}
    with pytest.warns(CktuneWarning, match="on every call"):
        loaded(moe(quant="mxfp4_a4")).call("fused_moe", quant="mxfp4_a4", **packed, **(tensors := batch()))
    assert error("mxfp4_a4", **exact, **tensors) < 0.02


def test_an_export_with_only_4_bit_activations_asks_for_the_format(loaded):
    with pytest.raises(InputError, match="Say which you mean with quant="):
        loaded(moe(quant="mxfp4_a4")).prepare("fused_moe", **weights(mxfp4())[0], max_tokens=4)


def test_prepare_names_a_matrix_that_is_missing(loaded):
    held, _ = weights(mxfp4())
    with pytest.raises(InputError, match=r"w2 is missing\. Pass it to `prepare`"):
        loaded(moe(quant="mxfp4")).prepare(
            "fused_moe", w1=held["w1"], w1_scale=held["w1_scale"], max_tokens=4
        )
