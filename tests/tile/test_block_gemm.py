"""The block GEMM on each chip's matrix instructions, for each type of operand."""

from pathlib import Path

import numpy as np
import pytest

from cktune.build.builder import Builder
from cktune.core.plan import Launch
from cktune.devices.discovery import open_device
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.devices.targets import find_target
from cktune.spec.tensor import DTYPES

PROBE = Path(__file__).with_name("gemm_probe.hip")
M, N = 27, 48
SIZES = {"gfx90a": (16, 32), "gfx942": (16, 32), "gfx950": (16, 32), "gfx1100": (16,), "gfx1201": (16,)}
SIZES["sm_90"] = (16, 64)
RESULTS = {"fp16": "fp32", "i8": "bf16", "fp8": "fp16"}
CASES = [
    (arch, size, name)
    for arch, sizes in SIZES.items()
    for size in sizes
    for name in ("fp16", "i8", "fp8")
    if name != "fp8" or find_target(arch).fp8_in_hardware
]


def launch_for(target, size, name, row_chunks, depth=2, waves_k=1):
    element_bytes = 2 if name == "fp16" else 1
    warp_k = 16 * target.wave_size // (32 if size == 32 else 16) // element_bytes
    waves_m = 4 if size == 64 else 2
    constants = {"T": name, "Sum": "i32" if name == "i8" else "fp32", "size": size, "warp_k": warp_k}
    constants["Result"] = RESULTS[name]
    constants |= {"block_k": 128 // element_bytes, "waves_m": waves_m, "waves_k": waves_k, "depth": depth}
    arguments = {name: name for name in ("a", "b", "exact", "rounded")} | {
        "m": M,
        "n": N,
        "row_chunks": row_chunks,
    }
    threads = waves_m * waves_k * target.wave_size
    return Launch(PROBE, "block_gemm", constants, threads, (1,), arguments, dynamic_lds=depth * 16384)


def multiplies_exactly(device, arch, size, name, row_chunks, **tiling):
    chip = open_device(f"cpu:{arch}" if device == "cpu" else device)
    target = chip.description.target
    if target.arch != arch:
        pytest.skip(f"the device is no {arch}")
    dtype = DTYPES[{"i8": "int8", "fp8": f"fp8_{target.fp8}"}.get(name, name)]
    rng, most = np.random.default_rng(0), 128 if name == "i8" else 4
    a, b = (rng.integers(-most, most, (rows, row_chunks * 16 // dtype.itemsize)) for rows in (M, N))
    arrays = {
        "a": a.astype(dtype),
        "b": b.astype(dtype).reshape(N // 16, 16, row_chunks, -1).swapaxes(1, 2),
        "exact": np.zeros((M, N), np.int32 if name == "i8" else np.float32),
        "rounded": np.zeros((M, N), DTYPES[RESULTS[name]]),
    }
    launch, program = launch_for(target, size, name, row_chunks, **tiling), LoadedKernels(chip)
    with Builder(target, host=chip.description.identity.emulated) as builder:
        program.load(launch.kernel, builder.get(launch.kernel))
    addresses = {name: chip.allocate(array.nbytes) for name, array in arrays.items()}
    for key, array in arrays.items():
        chip.upload(addresses[key], array.tobytes())
    chip.launch([program.bind(launch, addresses)])
    for key in ("exact", "rounded"):
        found = np.frombuffer(chip.download(addresses[key], arrays[key].nbytes), arrays[key].dtype)
        expected = (a @ b.T).astype(np.float32).astype(found.dtype)
        np.testing.assert_array_equal(found.astype(np.float64), expected.astype(np.float64).ravel())


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "size", "name"), CASES)
def test_each_type_on_each_chip(device, arch, size, name):
    multiplies_exactly(device, arch, size, name, row_chunks=42)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [2, 3, 4])
@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_k_may_end_anywhere_in_a_pass_of_the_loop(device, arch, depth):
    for row_chunks in (2, 8, 10, 8 * depth, 8 * depth + 2, 16 * depth - 2, 24 * depth):
        multiplies_exactly(device, arch, 16, "i8", row_chunks, depth=depth, waves_k=2)


@pytest.mark.slow
@pytest.mark.parametrize("arch", [arch for arch in SIZES if arch.startswith("gfx")])
def test_the_chip_has_the_instructions_that_the_cpu_stands_in_for(arch):
    target = find_target(arch)
    kernels = [launch_for(target, size, name, 42).kernel for chip, size, name in CASES if chip == arch]
    with Builder(target) as builder:
        builder.request(kernels)
        assert all(builder.get(kernel).usage[kernel.symbol].registers for kernel in kernels)
