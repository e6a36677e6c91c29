"""Dense GEMMs from an export: what smoothquant writes goes straight in."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import cktune
from cktune import InputError
from cktune.api.report import read_ranking
from cktune.spec.tensor import DTYPES
from cktune.workloads.from_export import select_from_export
from tests.dispatch.exports import entry, write

BF16 = DTYPES["bf16"]
N, K = 136, 256
SMALL = {"block_m": 16, "block_n": 32, "warp_per_block_n": 2}
QUANTISERS = {
    "int8": ({"out": "int8", "rounding": "nearest"}, "int8"),
    "fp8_channel": ({"out": "fp8"}, "fp8_fnuz"),
    "fp8_block": ({"out": "fp8", "group": 128}, "fp8_fnuz"),
}


def quantized_weights(quant):
    """w and w_scale as a checkpoint has them, and the values that they stand for."""
    rng = np.random.default_rng(0)
    codes = (
        rng.integers(-100, 100, (N, K))
        .astype(np.float32)
        .astype(DTYPES["int8" if quant == "int8" else "fp8_ocp"])
    )
    scales = rng.uniform(1, 2, (2, 2) if quant == "fp8_block" else (N,)).astype(np.float32) / 1000
    spread = np.kron(scales, np.ones((128, 128)))[:N] if quant == "fp8_block" else scales[:, None]
    return {"w": codes, "w_scale": scales}, codes.astype(float) * spread


def quantize(tuned, rows, options, dtype):
    x = np.random.default_rng(rows).standard_normal((rows, K)).astype(BF16)
    qy, yscale = (
        np.zeros((rows, K), DTYPES[dtype]),
        np.zeros((rows, 2) if "group" in options else rows, np.float32),
    )
    tuned.call("smoothquant", x=x, qy=qy, yscale=yscale, **options)
    return x.astype(float), {"x": qy, "x_scale": yscale}


def assert_near(out, expected):
    # Quantising x moves the result by a few percent.
    assert np.linalg.norm(out.astype(float) - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("quant", QUANTISERS)
def test_a_prepared_layer_takes_what_smoothquant_writes_and_repeats_its_bits(loaded, quant):
    options, dtype = QUANTISERS[quant]
    tuned = loaded(
        entry("smoothquant", f"4x{K}", smooth=False, **options),
        entry("gemm", f"2x{N}x{K}", SMALL | {"split_k": 2}, quant=quant, bias=True),
        entry("gemm", f"32x{N}x{K}", SMALL, quant=quant, bias=True),
    )
    (weights, w), bias = quantized_weights(quant), np.linspace(-1, 1, N).astype(BF16)
    layer = tuned.prepare("gemm", **weights, bias=bias, quant=quant, max_tokens=40)
    assert [layer.config(m=rows).split_k for rows in (3, 40)] == [2, 1]
    for rows in (3, 40):
        (x, inputs), outs = quantize(tuned, rows, options, dtype), np.zeros((2, rows, N), BF16)
        for out in outs:
            layer.call(**inputs, out=out)
        assert_near(outs[0], x @ w.T + bias.astype(float))
        assert outs[0].tobytes() == outs[1].tobytes()


def test_a_prepared_layer_has_the_workspace_for_all_rows_that_a_config_serves(loaded):
    tuned = loaded(entry("gemm", f"12x{N}x{K}", SMALL | {"split_k": 2}), entry("gemm", f"30x{N}x{K}", SMALL))
    layer = tuned.prepare("gemm", w=np.zeros((N, K), BF16), max_tokens=30)
    assert [layer.config(m=rows).split_k for rows in range(1, 31)] == [2] * 15 + [1] * 15


def test_e4m3fn_rows_on_a_fnuz_chip_must_be_prepared_for(loaded):
    tuned = loaded(
        entry("smoothquant", f"4x{K}", smooth=False, out="fp8_ocp"),
        entry("gemm", f"4x{N}x{K}", SMALL, quant="fp8_channel"),
    )
    (weights, w), (x, inputs) = (
        quantized_weights("fp8_channel"),
        quantize(tuned, 4, {"out": "fp8_ocp"}, "fp8_ocp"),
    )
    out = np.zeros((4, N), BF16)
    with pytest.raises(InputError, match="mean x_fp8=ocp, which the layer was not prepared for"):
        tuned.prepare("gemm", **weights, max_m=4).call(**inputs, out=out)
    tuned.prepare("gemm", **weights, x_fp8="ocp", max_m=4).call(**inputs, out=out)
    assert_near(out, x @ w.T)


def test_scales_may_have_or_lack_a_last_axis_of_one(loaded):
    options, dtype = QUANTISERS["fp8_channel"]
    tuned = loaded(
        entry("smoothquant", f"4x{K}", smooth=False, **options),
        entry("gemm", f"4x{N}x{K}", SMALL, quant="fp8_channel"),
    )
    w, (x, inputs) = quantized_weights("fp8_channel")[0]["w"], quantize(tuned, 4, options, dtype)
    for shape in ((), (1,), (N,), (N, 1)):
        out, w_scale = np.zeros((4, N), BF16), np.full(shape, 0.01, np.float32)
        layer = tuned.prepare("gemm", w=w, w_scale=w_scale, max_m=4)
        layer.call(x=inputs["x"], x_scale=inputs["x_scale"][:, None], out=out)
        assert_near(out, x @ w.astype(float).T * 0.01)


def test_a_call_takes_one_scale_with_no_axes(loaded):
    tuned, out = loaded(entry("gemm", "4x8x32", SMALL, quant="fp8_channel")), np.zeros((2, 8), BF16)
    x = {"x": np.ones((2, 32), DTYPES["fp8_fnuz"]), "x_scale": np.ones(2, np.float32)}
    w = {"w": np.ones((8, 32), DTYPES["fp8_ocp"]), "w_scale": np.array(0.5, np.float32)}
    with pytest.warns(cktune.CktuneWarning, match="lays out its weights"):
        tuned.call("gemm", **x, **w, out=out)
    assert np.all(out == 16)


@pytest.mark.parametrize(("n", "k", "scales"), [(37, 64, ()), (40, 50, ()), (37, 50, (1,)), (1, 50, ())])
def test_prepare_pads_n_and_k(loaded, n, k, scales):
    tuned = loaded(entry("gemm", "4x40x64", SMALL, quant="int8", bias=True), strict=True)
    rng, out = np.random.default_rng(0), np.zeros((3, n), BF16)
    x, w = (rng.integers(-2, 3, (rows, k), np.int8) for rows in (3, n))
    w_scale, bias = np.exp2(np.arange(n) % 2, dtype=np.float32), (np.arange(n) % 5).astype(BF16)
    layer = tuned.prepare("gemm", w=w, w_scale=w_scale.reshape(n, *scales), bias=bias, max_m=4)
    layer.call(x=x, x_scale=np.ones(3, np.float32), out=out)
    assert np.array_equal(out, x.astype(int) @ w.T * w_scale + bias.astype(float))
    with pytest.raises(InputError, match=rf"out must have the shape \(3, {n}\)"):
        layer.call(x=x, x_scale=np.ones(3, np.float32), out=np.zeros((3, 48), BF16))


def test_scales_of_the_wrong_shape_are_refused_by_name(loaded):
    tuned, (weights, _) = (
        loaded(entry("gemm", f"4x{N}x{K}", quant="fp8_block")),
        quantized_weights("fp8_block"),
    )
    with pytest.raises(InputError, match=r"w_scale .*\(2, 2\)"):
        tuned.prepare("gemm", w=weights["w"], w_scale=weights["w_scale"][:1], quant="fp8_block", max_m=4)


@pytest.mark.slow
def test_a_user_s_operator_may_be_named_gemm(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "examples/rmsnorm", tmp_path / "own")
    file = tmp_path / "own/rmsnorm.py"
    file.write_text(file.read_text().replace('name = "rmsnorm"', 'name = "gemm"'))
    cktune.tune(
        file, sizes=["4x256"], max_configs=1, provider="all", device="cpu", results=tmp_path / "results"
    )
    assert [group.study.operator for group in read_ranking(tmp_path / "results").groups] == ["gemm"]

    own = entry(file, "4x256")
    tuned = cktune.load(write(tmp_path / "own.json", own))
    assert tuned.config("gemm", **{name: own.problem[name] for name in own.dimensions}) == own.config
    x, y = np.full((4, 256), 3, BF16), np.zeros((4, 256), BF16)
    tuned.call(file, x=x, weight=np.ones(256, BF16), y=y)
    assert np.all(y == 1)

    both = write(tmp_path / "both.json", own, entry("gemm", "4x32x64"))
    with pytest.warns(cktune.CktuneWarning, match="under one name, which means yours"):
        assert cktune.load(both).config(file, **own.problem) == own.config
    with pytest.warns(cktune.CktuneWarning, match="gemm is left out, since it is not built in"):
        (selection,) = select_from_export(both)
    assert [problem.k for problem in selection.problems()] == [64]
