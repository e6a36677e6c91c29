"""`call` on a slice of each head, as MLA rotates it."""

import numpy as np
import pytest

from cktune import InputError
from cktune.spec.arrays import to_torch
from tests.dispatch.exports import entry
from tests.dispatch.test_call import random, rotated

MLA = {"kv_heads": 1, "q_head_stride": 192, "k_stride": 576, "table_dtype": "fp32"}


@pytest.fixture
def tuned(loaded):
    return loaded(entry("rotary", "8x3x64", **MLA))


def angles(tokens):
    """Returns fp32 tables whose products with bf16 are exact, so that there is one right result."""
    cos, sin = np.split(random(11, 64, dtype=np.float16, seed=1).astype(np.float32), 2, axis=1)
    return {"cos": cos, "sin": sin, "positions": np.arange(10, 10 - tokens, -1, dtype=np.int32)}


def turned(x, cos, sin, positions):
    return rotated(x, cos[positions], sin[positions])


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(("tokens", "heads", "width"), [(7, 3, 576), (7, 3, 2112), (1, 3, 576), (7, 1, 576)])
def test_only_the_slices_change(tuned, library, tokens, heads, width):
    q, kv, tables = random(tokens, heads, 192), random(tokens, width, seed=2), angles(tokens)
    expected_q, expected_kv = q.copy(), kv.copy()
    for view in (expected_q[..., 128:], expected_kv[:, None, -64:]):
        view[...] = turned(view, **tables)
    if library == "torch":
        pytest.importorskip("torch")
        tables = {name: to_torch(array) for name, array in tables.items()}
        tuned.call("rotary", q=to_torch(q)[..., 128:], k=to_torch(kv)[..., -64:].unsqueeze(1), **tables)
    else:
        tuned.call("rotary", q=q[..., 128:], k=kv[:, None, -64:], **tables)
    np.testing.assert_array_equal(q, expected_q)
    np.testing.assert_array_equal(kv, expected_kv)


def test_each_call_of_a_prepared_layer_has_strides_of_its_own(tuned):
    tables = angles(5)
    layer = tuned.prepare(
        "rotary", cos=tables["cos"], sin=tables["sin"], kv_heads=2, max_tokens=8, position_dtype="int32"
    )
    for width in (64, 96):
        qkv = random(5, 7, width)
        expected = qkv.copy()
        expected[:, :5, -64:] = turned(qkv[:, :5, -64:], **tables)
        layer.call(q=qkv[:, :3, -64:], k=qkv[:, 3:5, -64:], positions=tables["positions"])
        np.testing.assert_array_equal(qkv, expected)


def test_a_head_stride_of_head_dim_finds_the_dense_entry(loaded):
    dense = entry("rotary", "8x3x64", {"repeat_head": 2})
    tuned = loaded(entry("rotary", "8x3x64", {"repeat_head": 3}, q_head_stride=192), dense)
    found = (tuned.config("rotary", tokens=8, heads=3, head_dim=64, q_head_stride=s) for s in (0, 64, 192))
    assert [config.repeat_head for config in found] == [2, 2, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": random(5, 3, 128)[..., ::2]}, r"q has strides \(384, 128, 2\), and only its first two axes"),
        ({"q": random(5, 384)[:, ::2], "head_dim": 64}, "q has strides .* only its first axis"),
        ({"cos": random(11, 64, dtype=np.float32)[:, ::2]}, "cos has strides .* only its first axis"),
        ({"q": random(3, 5, 64).transpose(1, 0, 2)}, "q_stride must be at least 704"),
        ({"q": random(5, 3, 64)[:, ::-1]}, "q_head_stride must be a whole number"),
        (
            {"q": np.broadcast_to(random(5, 1, 192)[..., :64], (5, 3, 64))},
            "stride of 64 in its second axis, not 0",
        ),
        ({"q_head_stride": 128}, "q must have a stride of 128 in its second axis, not 192"),
        ({"q": random(5, 576)[:, :192], "head_dim": 64, "q_head_stride": 192}, r"the shape \(5, 3, 64\)"),
        ({"q": random(5, 3, 192)[..., 4:68]}, "q must be aligned to 16 bytes"),
        ({"sin": random(11, 64)[:, :32]}, "(cos|sin) must be (bfloat16|float32), not"),
    ],
)
def test_a_view_that_cannot_be_rotated_is_refused_by_name(tuned, change, message):
    tensors = {"q": random(5, 3, 192)[..., 128:], "k": random(5, 1, 64), **angles(5), **change}
    with pytest.raises(InputError, match=message):
        tuned.call("rotary", **tensors)


def test_a_head_stride_lowers_the_alignment_and_the_vector(loaded):
    tuned = loaded(entry("rotary", "8x4x64", {"vector": 8}), entry("rotary", "64x4x64", {"vector": 2}))
    q, cos, sin = random(5, 4, 66), random(5, 32, seed=1), random(5, 32, seed=2)
    expected = np.concatenate([q[..., :2], rotated(q[..., 2:], cos, sin)], axis=-1)
    assert tuned.config("rotary", tokens=8, heads=4, head_dim=64, q_head_stride=66).vector == 2
    tuned.call("rotary", q=q[..., 2:], cos=cos, sin=sin, positions=np.arange(5))
    np.testing.assert_array_equal(q, expected)
