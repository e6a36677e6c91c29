"""A tensor that is written may share no byte with another."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16

from cktune import InputError
from cktune.dispatch.tensors.overlap import Extent
from tests.dispatch.exports import entry
from tests.dispatch.test_call import assert_quantised, random, smoothquant_tensors
from tests.dispatch.test_prepare import assert_mixed, batch, moe, weights


@pytest.fixture
def rotate(loaded):
    tuned, table = loaded(entry("rotary", "8x2x32", kv_heads=2)), random(4, 16)

    def call(q, k, cos=table, sin=table):
        tuned.call("rotary", q=q, k=k, cos=cos, sin=sin, positions=np.arange(4), head_dim=32)

    return call


def test_extents_overlap_just_where_they_share_a_byte():
    def bytes_of(extent, start):
        places = itertools.product(range(extent.rows), range(extent.runs), range(extent.width))
        return {start + row * extent.stride + run * extent.run_stride + at for row, run, at in places}

    extents = [Extent(rows, width, width + gap) for rows in (1, 3) for width in (1, 3) for gap in (0, 1, 4)]
    extents += [Extent(2, 2, stride, 2, 5) for stride in (7, 10, 13)] + [Extent(1, 1, 7, 3, 3)]
    for one, other, distance in itertools.product(extents, extents, range(-20, 20)):
        assert one.overlaps(other, distance) == bool(bytes_of(one, 0) & bytes_of(other, distance))


def test_outputs_that_overlap_are_refused_on_every_call(rotate):
    q = random(4, 64)
    rotate(q, random(4, 64))
    before = q.copy()
    for _ in range(2):
        with pytest.raises(InputError, match="q is written to, and overlaps k"):
            rotate(q, q)
    np.testing.assert_array_equal(q, before)


def test_views_of_one_tensor_may_interleave_but_not_meet(rotate):
    qkv = random(5, 192)
    rotate(qkv[:4, :64], qkv[:4, 64:128])
    rotate(qkv[:4, 128:], qkv[1:, :64])
    for k in (qkv[:4, 56:120], qkv[1:, :64]):
        with pytest.raises(InputError, match="q is written to, and overlaps k"):
            rotate(qkv[:4, :64], k)


def test_one_tensor_may_lie_in_the_gaps_between_the_heads_of_another(rotate):
    heads = random(4, 2, 80)
    rotate(heads[..., 48:], heads[..., 16:48])
    with pytest.raises(InputError, match="q is written to, and overlaps k"):
        rotate(heads[..., 48:], heads[..., 24:56])
    with pytest.raises(InputError, match="q is written to, and overlaps k"):
        rotate(heads[..., :32], heads[:, 1:, 24:56])


def test_an_output_may_not_overlap_an_input(loaded):
    tuned, tensors = loaded(entry("smoothquant", "8x64")), smoothquant_tensors()
    tuned.call("smoothquant", **tensors)
    with pytest.raises(InputError, match="qy is written to, and overlaps x"):
        tuned.call("smoothquant", **tensors | {"qy": tensors["x"].view(np.int8).reshape(10, 64)[5:]})
    packed = np.concatenate([tensors["smscale"], tensors["yscale"]])
    tuned.call("smoothquant", **(tensors := tensors | {"smscale": packed[:64], "yscale": packed[64:]}))
    assert_quantised(**tensors)
    layer = tuned.prepare("smoothquant", smscale=tensors.pop("smscale"), max_m=8)
    layer.call(**tensors)
    with pytest.raises(InputError, match="yscale is written to, and overlaps smscale"):
        layer.call(**tensors | {"yscale": packed[63:68]})


@pytest.mark.slow
def test_a_prepared_layer_may_write_where_weights_that_it_has_laid_out_were(loaded):
    given, tensors = weights(), batch(2)
    layer = loaded(moe(4)).prepare("fused_moe", **given, max_tokens=4)
    tensors["out"] = given["w1"][0, :2]
    layer.call(**tensors)
    assert_mixed(**tensors, **weights())
    with pytest.raises(InputError, match="out is written to, and overlaps x"):
        layer.call(**tensors | {"out": tensors["x"]})


def test_a_table_with_no_rows_is_refused(rotate):
    empty = np.empty((0, 16), bfloat16)
    with pytest.raises(InputError, match="cos is a table with no rows"):
        rotate(random(4, 64), random(4, 64), empty, empty)
