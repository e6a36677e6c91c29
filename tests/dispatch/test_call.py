from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e4m3fnuz

from cktune import CktuneWarning, InputError
from tests.dispatch.exports import CPU, MI300X, entry

SQ = "smoothquant"


def random(*shape, dtype=bfloat16, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def smoothquant_tensors(m=5, n=64, seed=0):
    return {
        "x": random(m, n, seed=seed),
        "smscale": np.linspace(0.5, 2, n, dtype=np.float32),
        "qy": np.zeros((m, n), np.int8),
        "yscale": np.zeros(m, np.float32),
    }


def assert_quantised(x, smscale, qy, yscale, largest=127, step=1):
    y = x.astype(np.float32) * smscale
    np.testing.assert_allclose(yscale, np.abs(y).max(axis=1) / largest, rtol=1e-6)
    assert np.abs(qy.astype(np.float32) - y / yscale[:, None]).max() <= step


def rotated(x, cos, sin):
    x, cos, sin = x.astype(np.float32), cos[:, None].astype(np.float32), sin[:, None].astype(np.float32)
    half = cos.shape[-1]
    a, b = x[..., :half], x[..., half : 2 * half]
    return np.concatenate([a * cos - b * sin, b * cos + a * sin, x[..., 2 * half :]], -1).astype(bfloat16)


@pytest.fixture
def tuned(loaded):
    return loaded(entry(SQ, "8x64", {"vector_n": 4}), entry("rotary", "8x3x32", kv_heads=2, rotary_dim=16))


@pytest.mark.slow
def test_groups_and_smoothing_are_read_from_the_tensors(loaded):
    tuned = loaded(entry(SQ, "8x256"), entry(SQ, "8x256", out="fp8_ocp", group=64, smooth=False))
    x, qy, yscale = random(5, 256), np.zeros((5, 256), float8_e4m3fn), np.zeros((5, 4), np.float32)
    tuned.call(SQ, x=x, qy=qy, yscale=yscale)
    assert_quantised(x.reshape(20, 64), 1, qy.reshape(20, 64), yscale.ravel(), largest=448, step=16)
    with pytest.raises(InputError, match=r"yscale must have the shape \(5, 4\), not \(5, 3\)"):
        tuned.call(SQ, x=x, qy=qy, yscale=np.zeros((5, 3), np.float32))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("out", ["fp8", "fp8_ocp"])
def test_where_two_outputs_have_one_dtype_the_tuned_one_is_meant(loaded, out):
    tuned = loaded(entry(SQ, "8x64", out=out, device=replace(CPU, arch="gfx950")))
    tensors = smoothquant_tensors() | {"qy": np.zeros((5, 64), float8_e4m3fn)}
    tuned.call(SQ, **tensors)
    assert_quantised(**tensors, largest=448, step=16)


def test_each_call_runs_on_its_own_tensors(tuned):
    batches = [smoothquant_tensors(m, seed=seed) for seed, m in enumerate((5, 5, 9, 1, 5))]
    for tensors in batches:
        tuned.call(SQ, **tensors)
    for tensors in batches:
        assert_quantised(**tensors)


def test_threads_do_not_mix_up_their_tensors(tuned):
    batches = [smoothquant_tensors(seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda tensors: tuned.call(SQ, **tensors), batches))
    for tensors in batches:
        assert_quantised(**tensors)


def test_a_strided_view_is_used_in_place_and_its_gaps_are_left(tuned):
    wide, tensors = np.full((5, 128), 77, np.int8), smoothquant_tensors()
    tensors |= {"x": random(5, 192)[:, 64:128], "qy": wide[:, 64:], "yscale": np.zeros(6, np.float32)[1:]}
    tuned.call(SQ, **tensors)
    assert_quantised(**tensors)
    assert (wide[:, :64] == 77).all()


def test_an_output_type_is_taken_from_its_tensor(tuned):
    tensors = smoothquant_tensors() | {"qy": np.zeros((5, 64), float8_e4m3fnuz)}
    with pytest.warns(CktuneWarning, match="out=fp8.*baseline"):
        tuned.call(SQ, **tensors)
    assert_quantised(**tensors, largest=240, step=8)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("tokens", [1, 7])
def test_rotary_takes_a_split_qkv_and_a_table_of_any_length(tuned, flat, tokens):
    qkv, table = random(tokens, 7 * 32), random(11, 16, seed=1)
    before, positions = qkv.copy().reshape(tokens, 7, 32), np.arange(10, 1, -1)[1 : tokens + 1].copy()
    q, k, _ = np.split(qkv, [96, 160], axis=1)
    heads = (
        {"q": q, "k": k, "head_dim": 32} if flat else {"q": q.reshape(-1, 3, 32), "k": k.reshape(-1, 2, 32)}
    )
    cos, sin = np.split(table, 2, axis=1)
    tuned.call("rotary", **heads, cos=cos, sin=sin, positions=positions)
    before[:, :5] = rotated(before[:, :5], cos[positions], sin[positions])
    np.testing.assert_array_equal(qkv, before.reshape(tokens, -1))


def test_rotary_goes_without_k(tuned):
    q, cos, sin, positions = random(4, 3, 32), random(4, 8, seed=1), random(4, 8, seed=2), np.arange(4)
    expected = rotated(q, cos, sin)
    tuned.call("rotary", q=q, k=None, cos=cos, sin=sin, positions=positions)
    np.testing.assert_array_equal(q, expected)
    with pytest.raises(InputError, match="head_dim= as a keyword"):
        tuned.call("rotary", q=q.reshape(4, -1), cos=cos, sin=sin, positions=positions)


def test_topk_needs_the_options_that_were_tuned(loaded):
    tuned = loaded(entry("topk", "8x16x2", activation="softmax", renormalize=True))
    x = np.random.default_rng(0).permutation(48).reshape(3, 16).astype(bfloat16)
    out = {"values": np.zeros((3, 2), np.float32), "indices": np.zeros((3, 2), np.int32)}
    with pytest.raises(InputError, match="only with activation=softmax"):
        tuned.call("topk", x=x, **out)
    tuned.call("topk", x=x, **out, activation="softmax", renormalize=True)
    np.testing.assert_array_equal(out["indices"], np.argsort(-x.astype(np.float32))[:, :2])
    np.testing.assert_allclose(out["values"].sum(axis=1), 1, rtol=1e-5)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": random(5, 64, dtype=np.float32)}, "x must be bfloat16, not float32"),
        ({"smscale": random(64)}, "smscale must be float32, not bfloat16"),
        ({"qy": np.zeros((5, 64), np.uint8)}, "qy must be int8, not uint8"),
        ({"qy": np.zeros((4, 64), np.int8)}, r"qy must have the shape \(5, 64\), not \(4, 64\)"),
        ({"yscale": np.zeros(10, np.float32)[::2]}, "yscale must have rows 1 elements apart"),
        ({"x": random(5, 1, 64)}, "x must have 2 axes"),
        ({"x": random(64, 5).T}, "x has strides"),
        ({"x": random(5, 64)[::-1]}, "x_stride must be"),
        ({"x": random(5, 72)[:, 1:65]}, "x must be aligned to 16 bytes"),
        ({"qy": read_only(np.zeros((5, 64), np.int8))}, "qy is written to"),
        ({"yscale": None}, "yscale is missing"),
        ({"yscale": [0.0] * 5}, "yscale is a list"),
        ({"scale": np.zeros(5)}, "tensor 'scale'"),
        ({"round": "nearest"}, "Did you mean 'rounding'"),
        ({"m": 6}, r"x must have the shape \(6, 64\)"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_name(tuned, change, message):
    tensors = smoothquant_tensors() | change
    with pytest.raises(InputError, match=message):
        tuned.call(SQ, **tensors)
    assert not tensors["qy"].any()


def test_alignment_is_checked_on_every_call(tuned):
    tensors, wide = smoothquant_tensors(), random(5, 72)
    tuned.call(SQ, **tensors | {"x": wide[:, :64]})
    with pytest.raises(InputError, match="x must be aligned"):
        tuned.call(SQ, **tensors | {"x": wide[:, 1:65]})


def test_an_empty_batch_is_nothing_to_do_but_an_empty_output_is_a_mistake(tuned):
    assert tuned.call(SQ, **smoothquant_tensors(m=0)) is None
    with pytest.raises(InputError, match="qy must have the shape"):
        tuned.call(SQ, **smoothquant_tensors(m=0) | {"x": random(5, 64)})


def test_host_tensors_are_refused_by_an_export_for_a_gpu(loaded):
    with pytest.raises(InputError, match=f"x is on cpu, and these configs are for {MI300X.label}"):
        loaded(entry(SQ, "8x64", device=MI300X)).call(SQ, **smoothquant_tensors())
