"""Widths that `prepare` must pad, and copies of an export and of a prepared layer."""

import copy
import pickle
import shutil

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from cktune import InputError
from tests.dispatch.exports import entry
from tests.dispatch.test_own_operator import EXAMPLE, assert_normalises
from tests.dispatch.test_prepare import assert_mixed, batch, moe, weights

EXPERTS, TOPK, TOKENS = 3, 2, 3


def plain(rng, rows, columns):
    values = (rng.standard_normal((EXPERTS, rows, columns)) / 8).astype(bfloat16)
    return {"": values}, values.astype(float)


def scaled(codes, values, scales, rows, group):
    repeated = scales.astype(float).repeat(rows, 1).repeat(group, 2)
    return {"": codes, "_scale": scales}, values * repeated[:, : values.shape[1], : values.shape[2]]


def fp8_block(rng, rows, columns):
    codes = (30 * rng.standard_normal((EXPERTS, rows, columns))).astype(float8_e4m3fn)
    scales = rng.uniform(0.001, 0.008, (EXPERTS, -(-rows // 128), -(-columns // 128))).astype(np.float32)
    return scaled(codes, codes.astype(float), scales, 128, 128)


def int4(rng, rows, columns):
    codes = rng.integers(16, size=(EXPERTS, rows, columns), dtype=np.uint8)
    scales = rng.uniform(0.005, 0.03, (EXPERTS, rows, -(-columns // 128))).astype(bfloat16)
    return scaled(codes[..., 0::2] | codes[..., 1::2] << 4, codes - 8.0, scales, 1, 128)


@pytest.mark.parametrize(
    ("make", "widths", "padded", "options"),
    [
        (plain, (64, 20), "64x32", {}),
        (plain, (50, 32), "64x32", {}),
        (plain, (50, 20), "64x32", {"gating": "interleaved"}),
        (fp8_block, (256, 160), "256x256", {"quant": "fp8_block"}),
        (int4, (160, 136), "256x256", {"quant": "int4"}),
    ],
)
def test_prepare_pads_either_width(loaded, make, widths, padded, options):
    rng, (hidden, width) = np.random.default_rng(0), widths
    # As in a checkpoint, the gate and the up half are quantised apart.
    (gate, gate_values), (up, up_values) = make(rng, width, hidden), make(rng, width, hidden)
    down, down_values = make(rng, hidden, width)
    axis = 2 if options.get("gating") else 1
    given = {
        f"w1{part}": np.stack([gate[part], up[part]], axis).reshape(EXPERTS, -1, gate[part].shape[2])
        for part in gate
    } | {f"w2{part}": tensor for part, tensor in down.items()}
    tuned = loaded(entry("fused_moe", f"4x{padded}x{EXPERTS}x{TOPK}", **options), strict=True)
    layer = tuned.prepare("fused_moe", **given, **options, max_tokens=4)
    x, out = rng.standard_normal((TOKENS, hidden)).astype(bfloat16), np.zeros((TOKENS, hidden), bfloat16)
    ids, shares = (
        np.argsort(rng.random((TOKENS, EXPERTS)))[:, :TOPK].copy(),
        rng.random((TOKENS, TOPK), np.float32),
    )
    layer.call(x=x, topk_ids=ids, topk_weights=shares, out=out)
    g, u = (np.einsum("tsih,th->tsi", each[ids], x.astype(float)) for each in (gate_values, up_values))
    expected = np.einsum("ts,tshi,tsi->th", shares, down_values[ids], g / (1 + np.exp(-g)) * u)
    assert np.linalg.norm(out - expected) < (0.08 if make is fp8_block else 0.01) * np.linalg.norm(expected)
    with pytest.raises(InputError, match=f"x must have .*{hidden}"):
        layer.call(x=x[:, :16].copy(), topk_ids=ids, topk_weights=shares, out=out)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_layer_has_weights_of_its_own(loaded, duplicate):
    layer = loaded(moe(4)).prepare("fused_moe", **weights(), max_tokens=4)
    layer.call(**batch(3))
    twin = duplicate(layer)
    for buffer in layer._weights.values():
        buffer[...] = 0
    twin.call(**(tensors := batch(3)))
    assert_mixed(**tensors, **weights())
    assert twin.config(tokens=3) == layer.config(tokens=3)


def test_a_pickled_export_needs_neither_its_file_nor_the_operators(loaded, tmp_path):
    file = shutil.copytree(EXAMPLE, tmp_path / "mine") / "rmsnorm.py"
    tuned = loaded(entry(file, "4x256"), strict=True)
    assert_normalises(tuned, file)
    pickled = pickle.dumps(tuned)
    (tmp_path / "best.json").unlink()
    file.unlink()
    assert_normalises(twin := pickle.loads(pickled), "rmsnorm")
    with pytest.raises(InputError, match="has no config"):
        twin.config("topk", rows=4, cols=8, k=2)
