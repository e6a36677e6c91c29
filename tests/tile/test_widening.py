"""Each chip's way of widening quantised weights gives the nearest 16-bit value."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from cktune.build.builder import Builder
from cktune.core.plan import Launch
from cktune.devices.discovery import open_device
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.spec.tensor import DTYPES

PROBE = Path(__file__).with_name("widen_probe.hip")
WORDS = 1024


def cases():
    """Yields a format, its bytes, its scales as words, and the values that they stand for."""
    rng = np.random.default_rng(0)
    codes = rng.integers(256, size=(WORDS, 4), dtype=np.uint8)
    nibbles = np.stack([codes % 16, codes // 16], -1).reshape(WORDS, 8)
    for name in ("fp16", "bf16"):
        scales, zeros = (
            rng.uniform(0.001, 2, (WORDS, 1)).astype(DTYPES[name]),
            rng.integers(16, size=(WORDS, 1)),
        )
        values = (nibbles - zeros) * scales.astype(float)
        yield (
            f"Int4Weights<{name}, 32, true>",
            codes,
            scales.view(np.uint16) | zeros << 16,
            values.astype(DTYPES[name]),
        )
        exponents = rng.integers(*((-23, 13) if name == "fp16" else (-125, 125)), size=(WORDS, 1))
        values = np.ldexp(nibbles.view(ml_dtypes.float4_e2m1fn).astype(float), exponents)
        yield f"Mxfp4Weights<{name}>", codes, exponents + 127, values
    finite = np.where(codes % 128 == 127, 0, codes).astype(np.uint8)
    yield "Fp8Weights<fp16>", finite, np.zeros(WORDS), finite.view(ml_dtypes.float8_e4m3fn)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "sm_90"])
def test_every_code_at_many_scales(device, arch):
    chip = open_device(f"cpu:{arch}" if device == "cpu" else device)
    if chip.description.target.arch != arch:
        pytest.skip(f"the device is no {arch}")
    program, names = LoadedKernels(chip), ("words", "scales", "values")
    addresses = {name: chip.allocate(32 * WORDS) for name in names}
    with Builder(chip.description.target, host=chip.description.identity.emulated) as builder:
        for weights, codes, scales, expected in cases():
            launch = Launch(
                PROBE, "widen_words", {"Weights": weights}, 64, (WORDS // 64,), {n: n for n in names}
            )
            program.load(launch.kernel, builder.get(launch.kernel))
            chip.upload(addresses["words"], codes.tobytes())
            chip.upload(addresses["scales"], scales.astype(np.uint32).tobytes())
            chip.launch([program.bind(launch, addresses)])
            found = np.frombuffer(chip.download(addresses["values"], 4 * expected.size), np.float32)
            np.testing.assert_array_equal(found, expected.astype(np.float32).ravel(), weights)
