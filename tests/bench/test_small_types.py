"""The harness's kernels on unsigned, e8m0 and packed tensors, against the order of their real values."""

import struct

import numpy as np
import pytest
from ml_dtypes import float8_e8m0fnu

from cktune.bench.buffers import NAN_GUARD, ORDINARY_GUARD
from cktune.bench.cases import poison
from cktune.bench.encoding import encode, encode_bounds
from cktune.bench.harness import Guarded
from cktune.build.builder import Builder
from cktune.devices.discovery import open_device
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.spec.tensor import Bounds, Tensor

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
VALUES = {
    "uint8": np.arange(256.0),
    "int8": np.r_[0:128, -128:0].astype(float),
    "e8m0": np.r_[2.0 ** np.arange(-127, 128), np.nan],
    "fp4x2": FP4,
    "uint4x2": np.arange(16.0),
}


class Harness:
    def __init__(self, name):
        self.device = open_device(name)
        self.kernels = LoadedKernels(self.device)
        description = self.device.description
        self.builder = Builder(description.target, host=description.identity.emulated)

    def filled(self, guarded, array, guard_byte=ORDINARY_GUARD):
        allocation = self.device.allocate(guarded.bytes)
        self.run(
            guarded.fill(array.size, guard_byte, 1, 2), allocation=allocation, pattern=self.upload(array)
        )
        return allocation

    def wrong(self, dtype, found, bounds):
        """Returns how many elements of `found` the device holds to be outside `bounds`."""
        guarded, verdict = Guarded(Tensor((found.size,), dtype)), self.upload(np.zeros(2, np.uint64))
        ends = {"low": self.upload(bounds.low), "high": self.upload(bounds.high)}
        launch = guarded.compare(bounds.low.size, ORDINARY_GUARD, 2)
        self.run(launch, allocation=self.filled(guarded, found), verdict=verdict, **ends)
        return struct.unpack("<Q", self.device.download(verdict, 8))[0]

    def upload(self, array):
        address = self.device.allocate(array.nbytes)
        self.device.upload(address, array.tobytes())
        return address

    def run(self, launch, **addresses):
        self.builder.request([launch.kernel])
        self.kernels.load(launch.kernel, self.builder.get(launch.kernel))
        self.device.launch([self.kernels.bind(launch, addresses)])


@pytest.fixture(scope="module")
def harness(device):
    return Harness(device)


def accepted(dtype, found, low, high):
    """The rule of `Bounds`, on the values that each byte stands for."""
    values = VALUES[dtype]
    verdicts = []
    for shift in (0, 4) if len(values) == 16 else (0,):
        value, least, most = (values[(each >> shift) & (len(values) - 1)] for each in (found, low, high))
        within = (least > most) | ((least <= value) & (value <= most))
        verdicts.append(np.where(np.isnan(least), np.isnan(value), within))
    return np.all(verdicts, axis=0)


@pytest.mark.parametrize("dtype", VALUES)
def test_each_value_is_held_to_its_bounds_in_its_own_order(harness, dtype):
    found, low, high = np.random.default_rng(0).integers(256, size=(3, 20_000), dtype=np.uint8)
    high[high == 255] = 254
    right = accepted(dtype, found, low, high)
    assert 0.2 < right.mean() < 0.8
    for chosen, wrong in ((right, 0), (~right, (~right).sum())):
        assert harness.wrong(dtype, found[chosen], Bounds(low[chosen], high[chosen])) == wrong


@pytest.mark.parametrize("dtype", VALUES)
def test_poison_is_outside_the_bounds_of_each_value(harness, dtype):
    tensor = Tensor((256,), dtype)
    bounds = Bounds.exact(np.arange(256, dtype=np.uint8).view(tensor.numpy))
    poisoned = poison(bounds, tensor).view(np.uint8)
    right = bounds.low.view(np.uint8)
    # A kernel may write one half of a byte and keep the other.
    for kept in (0x0F, 0xF0) if len(VALUES[dtype]) == 16 else (0xFF,):
        assert harness.wrong(dtype, poisoned & kept | right & (0xFF ^ kept), bounds) == 256


@pytest.mark.parametrize("dtype", ["uint8", "e8m0", "fp4x2", "uint4x2"])
def test_ignored_elements_accept_every_byte(harness, dtype):
    everything = np.arange(256, dtype=np.uint8)
    for given in (np.ones(2), np.ones(2, np.uint8), encode(np.ones(2), dtype)):
        bounds = Bounds.exact(given)
        assert harness.wrong(dtype, everything, encode_bounds(bounds, dtype)) >= 254
        assert harness.wrong(dtype, everything, encode_bounds(bounds.ignoring(np.ones(2, bool)), dtype)) == 0


@pytest.mark.parametrize(
    ("dtype", "bounds", "low", "high"),
    [
        ("fp4x2", Bounds.around(np.array([-6.0, 1.0, 5.5, np.nan]), 0.6), [0x1F, 0x26], [0x3F, 0x07]),
        ("uint4x2", Bounds.around(np.array([0, 15]), 1), [0xE0], [0xF1]),
        ("uint8", Bounds.around(np.array([0, 128, 255], np.uint8), 1), [0, 127, 254], [1, 129, 255]),
        ("e8m0", Bounds.around(np.array([1.0, np.nan, np.inf]), 3), [0, 255, 254], [129, 255, 254]),
        ("e8m0", Bounds.exact(VALUES["e8m0"]), list(range(256)), list(range(256))),
    ],
)
def test_bounds_are_rounded_to_the_type_and_saturate(dtype, bounds, low, high):
    with np.errstate(all="ignore"):
        found = encode_bounds(bounds, dtype)
    assert (found.low.view(np.uint8).tolist(), found.high.view(np.uint8).tolist()) == (low, high)


@pytest.mark.parametrize("dtype", ["e8m0", "uint8"])
@pytest.mark.parametrize(("guard_byte", "scale"), [(ORDINARY_GUARD, 2.0**124), (NAN_GUARD, np.nan)])
def test_a_scale_that_is_read_from_a_guard_band_is_huge_or_nan(harness, dtype, guard_byte, scale):
    guarded = Guarded(Tensor((16,), dtype))
    allocation = harness.filled(guarded, np.full(16, 127, np.uint8), guard_byte)
    around = np.frombuffer(harness.device.download(allocation + guarded.guard_bytes - 1, 18), float8_e8m0fnu)
    np.testing.assert_array_equal(around.astype(float), [scale, *[1] * 16, scale])
