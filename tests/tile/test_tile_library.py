from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from cktune.build.builder import Builder
from cktune.core.plan import Launch, ceil_div
from cktune.devices.discovery import open_device
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.spec.tensor import DTYPES

PROBES = Path(__file__).with_name("probes.hip")
opened = cache(open_device)


@pytest.fixture(params=["cpu:gfx942", "cpu:gfx1201", "cpu:sm_90"])
def chip(request, device):
    return opened(request.param if device == "cpu" else device)


def probe(chip, function, constants, threads, blocks, given, out_dtype, out_size):
    rows, cols = np.atleast_2d(given).shape
    launch = Launch(
        PROBES,
        function,
        constants,
        threads,
        (blocks,),
        {"in": "in", "out": "out", "rows": rows, "cols": cols},
    )
    program = LoadedKernels(chip)
    with Builder(chip.description.target, host=chip.description.identity.emulated) as builder:
        program.load(launch.kernel, builder.get(launch.kernel))
    size = out_size * np.dtype(out_dtype).itemsize
    addresses = {"in": chip.allocate(given.nbytes), "out": chip.allocate(size)}
    chip.upload(addresses["in"], given.tobytes())
    chip.launch([program.bind(launch, addresses)])
    return np.frombuffer(chip.download(addresses["out"], size), out_dtype)


def convert(chip, values, source, destination, dtype):
    constants = {"In": source, "Out": destination}
    return probe(chip, "convert", constants, 256, ceil_div(values.size, 1024), values, dtype, values.size)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fp16", "bf16"])
def test_every_16_bit_float_widens_exactly(chip, name):
    values = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[name])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            convert(chip, values, name, "fp32", np.float32), values.astype(np.float32)
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fp16", "bf16", "fp8", "i8"])
def test_narrowing_rounds_to_even_at_and_beside_every_midpoint(chip, name):
    dtype = DTYPES[{"fp8": f"fp8_{chip.description.target.fp8}", "i8": "int8"}.get(name, name)]
    with np.errstate(all="ignore"):
        every = np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)
        every = np.unique(every[np.isfinite(every)])
        middles = ((every[1:] + every[:-1]) / 2).astype(np.float32)
        values = np.concatenate(
            [np.float32([1e9, -1e9]), *(np.nextafter(middles, to) for to in (-np.inf, middles, np.inf))]
        )
        values = np.resize(values, ceil_div(values.size, 4) * 4)
        saturated = np.clip(values, every[0], every[-1]) if dtype.itemsize == 1 else values
        expected = (np.rint(saturated) if name == "i8" else saturated).astype(dtype)
    found = convert(chip, values, "fp32", name, dtype)
    np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


@pytest.mark.slow
def test_every_fp8_widens_exactly(chip):
    values = np.arange(256, dtype=np.uint8).view(DTYPES[f"fp8_{chip.description.target.fp8}"])
    np.testing.assert_array_equal(convert(chip, values, "fp8", "fp32", np.float32), values.astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fp8", "i8"])
def test_values_in_range_narrow_as_they_would_with_saturation(chip, name):
    dtype = DTYPES[f"fp8_{chip.description.target.fp8}" if name == "fp8" else "int8"]
    greatest = float(ml_dtypes.finfo(dtype).max) if name == "fp8" else 127
    values = np.linspace(-greatest, greatest, 1024, dtype=np.float32) * np.float32(1 + 2**-22)
    found = probe(chip, "narrow_within_range", {"Out": name}, 256, 1, values, dtype, values.size)
    assert found.tobytes() == convert(chip, values, "fp32", name, dtype).tobytes()


def test_the_two_fp8_formats_differ_as_documented():
    assert [float(ml_dtypes.finfo(DTYPES[name]).max) for name in ("fp8_fnuz", "fp8_ocp")] == [240, 448]


@pytest.mark.slow
@pytest.mark.parametrize(("unpack_m", "unpack_n"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_unpacks_change_the_grouping_and_not_who_holds_what(chip, unpack_m, unpack_n):
    shape = {
        "threads_m": 2,
        "repeat_m": 4,
        "repeat_n": 3,
        "width": 2,
        "unpack_m": unpack_m,
        "unpack_n": unpack_n,
    }
    rows, cols = np.indices((2 * 4, 3 * 32 * 2))
    own_row, own_col = rows // 2, cols // 64 * 2 + cols % 2
    access = own_row // unpack_m * (6 // unpack_n) + own_col // unpack_n
    expected = 1000 * access + own_row % unpack_m * unpack_n + own_col % unpack_n
    found = probe(chip, "unpack_order", shape, 64, 1, np.float32(rows), np.float32, rows.size)
    np.testing.assert_array_equal(found, expected.ravel())


@pytest.mark.slow
@pytest.mark.parametrize("threads_m", [1, 2, 4, 8, 32, 256])
def test_rows_reduce_across_lanes_and_waves_with_padding(chip, threads_m):
    x = np.random.default_rng(0).integers(-99, 99, (37, 1234)).astype(np.float32)
    shape = {"threads_m": threads_m, "repeat_m": 2, "repeat_n": 2, "width": 2}
    padding = -x.shape[1] % (256 // threads_m * 4)
    found = probe(chip, "row_sums", shape, 256, ceil_div(37, 2 * threads_m), x, np.float32, 37)
    np.testing.assert_array_equal(found, x.sum(axis=1) + padding)


@pytest.mark.slow
@pytest.mark.parametrize("threads_m", [1, 4])
def test_a_gather_window_reads_and_writes_the_rows_that_it_is_given(chip, threads_m):
    shape = {"threads_m": threads_m, "repeat_m": 3, "repeat_n": 2, "width": 4}
    x = np.arange(37 * 512 // threads_m, dtype=np.float32).reshape(37, -1)
    found = probe(chip, "reverse_rows", shape, 64, ceil_div(37, 3 * threads_m), x, np.float32, x.size)
    np.testing.assert_array_equal(found, x[::-1].ravel())
