"""A call reads `bias` and `index_dtype` from its tensors, and must state a router's other options."""

import numpy as np
import pytest

import cktune
from cktune.core.errors import InputError
from tests.dispatch.exports import entry, write

OPTIONS = {"activation": "sigmoid", "renormalize": True, "groups": 3, "top_groups": 2, "scale": 2.5}


@pytest.fixture
def tuned(tmp_path):
    router = entry("topk", "1x6x3", dtype="fp32", bias=True, index_dtype="int64", **OPTIONS)
    return cktune.load(write(tmp_path / "best.json", router))


@pytest.fixture
def tensors():
    scores = np.array([[0.9, 0.1, 0.5, 0.6, 0.2, 0.7]], np.float32)
    return {
        "x": np.log(scores / (1 - scores)),
        "bias": np.array([-1, -1, -1, -1, -0.4, -1], np.float32),
        "values": np.empty((1, 3), np.float32),
        "indices": np.empty((1, 3), np.int64),
    }


@pytest.mark.slow
def test_each_call_gets_its_own_scale_and_groups(tuned, tensors):
    for changes, indices, values in (
        ({}, [4, 5, 3], [1 / 3, 7 / 6, 1]),
        ({"scale": 1.5}, [4, 5, 3], [0.2, 0.7, 0.6]),
        ({"top_groups": 3, "scale": 1.8}, [0, 4, 5], [0.9, 0.2, 0.7]),
    ):
        tuned.call("topk", **tensors, **OPTIONS | changes)
        assert tensors["indices"].tolist() == [indices]
        np.testing.assert_allclose(tensors["values"], [values], rtol=1e-5)


@pytest.mark.parametrize("omitted", [("scale",), ("top_groups",), ("groups", "top_groups")], ids=str)
def test_an_option_that_was_left_out_is_asked_for(tuned, tensors, omitted):
    tensors |= {"values": tensors["values"][:, :2], "indices": tensors["indices"][:, :2]}
    with pytest.raises(InputError, match=f"Say which you mean with {omitted[0]}="):
        tuned.call("topk", **tensors, **{name: v for name, v in OPTIONS.items() if name not in omitted})


def test_a_bias_of_another_type_or_length_is_refused(tuned, tensors):
    for bias in (tensors["bias"].astype(np.float16), tensors["bias"][:5]):
        with pytest.raises(InputError, match="bias"):
            tuned.call("topk", **tensors | {"bias": bias}, **OPTIONS)
