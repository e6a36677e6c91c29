"""The bounds that a plain reference gives."""

import ml_dtypes
import numpy as np
import pytest

from cktune.core.errors import InputError
from cktune.custom import Setting
from cktune.operators.from_function.bounds import bounds_of, discrete_bounds, read_tolerance

BF16 = np.dtype(ml_dtypes.bfloat16)


def inside(values, bounds):
    return (bounds.low <= values.astype(float)) & (values.astype(float) <= bounds.high)


@pytest.mark.parametrize("dtype", [BF16, np.dtype(np.float16), np.dtype(np.float32)])
def test_a_product_summed_in_another_order_passes_and_one_with_a_lost_term_does_not(dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(dtype).astype(np.float32) for shape in ((32, 512), (512, 48)))
    bounds = bounds_of("y", (a @ b).astype(dtype), a.astype(float) @ b.astype(float), dtype, None)

    one_by_one = np.cumsum(a[:, ::-1, None] * b[::-1], axis=1, dtype=np.float32)[:, -1]
    assert inside(one_by_one.astype(dtype), bounds).all()
    assert inside((a[:, 16:] @ b[16:]).astype(dtype), bounds).mean() < 0.15


def test_a_small_row_is_not_hidden_by_a_large_one():
    precise = np.array([[1e4, -2e4], [1e-3, 2e-3]]).repeat(2, axis=1)
    bounds = bounds_of("y", precise.astype(BF16), precise, BF16, None)
    assert inside(precise * [[1], [1.05]], bounds).tolist() == [[True] * 4, [False] * 4]


def test_a_reference_that_moves_widens_the_bounds_until_it_is_refused():
    precise = np.linspace(1, 2, 8)
    steady, moving = (
        bounds_of("y", np.float32(precise * f), precise, np.dtype("f4"), None) for f in (1, 1.001)
    )
    assert not inside(precise * 1.002, steady).any() and inside(precise * 1.002, moving).all()
    with pytest.raises(InputError, match=r"moves by \d+%.*tolerance="):
        bounds_of("y", np.float32(precise * 1.5), precise, np.dtype("f4"), None)


@pytest.mark.parametrize(("given", "slack"), [(0.5, 2), ({"atol": 1}, 1), ((1, 0), 3), (0, 0)])
def test_a_tolerance_is_as_in_allclose(given, slack):
    three = np.array([3.0])
    assert bounds_of("y", three, three, three.dtype, read_tolerance(given)).high == 3 + slack


def test_whole_numbers_lie_between_the_references_values_or_within_a_tolerance():
    own = np.array([5, 127, -128], np.int8)
    either = discrete_bounds([own, own + np.int8([1, 0, 0])], None)
    assert (either.low.tolist(), either.high.tolist()) == ([5, 127, -128], [6, 127, -128])
    loose = discrete_bounds([own], read_tolerance({"atol": 1}))
    assert (loose.low.tolist(), loose.high.tolist()) == ([4, 126, -128], [6, 127, -127])


def test_a_setting_takes_floats_and_its_own_default():
    assert Setting("limit", 0).read("0") == 0 and Setting("shift", -1).read("-1") == -1
    assert Setting("eps", 1e-6).read(" 1E-5 ") == 1e-5 and Setting("scale", 1.0).read(2) == 2.0
    for setting, text in (
        (Setting("limit", 0), "-1"),
        (Setting("eps", 0.1), "nan"),
        (Setting("eps", 0.1), "1,5"),
    ):
        with pytest.raises(InputError, match=setting.name):
            setting.read(text)
