"""Measures the copy bandwidth that results are compared with."""

from cktune.bench import harness
from cktune.bench.timers import Timer
from cktune.devices.device import Device
from cktune.devices.loaded_kernels import LoadedKernels

_FIRST_BYTES = 16 << 10
_SLOW_US = 20_000
_LAUNCHES = 4


def copy_gbps(device: Device, kernels: LoadedKernels, timer: Timer) -> float:
    """Returns GB/s read plus written by a copy far larger than the cache, or as large as is quick."""
    description = device.description
    largest = min(max(4 * description.target.cache_bytes, 256 << 20), description.free_bytes // 4) // 16 * 16
    buffers = {name: device.allocate(largest) for name in ("source", "destination")}

    def time_us(size: int, samples: int) -> float:
        batch = timer.prepare([kernels.bind(harness.stream("copy", size), buffers)] * _LAUNCHES, _LAUNCHES)
        times = [timer.sample(batch) for _ in range(samples)]
        timer.release(batch)
        return min(times)

    try:
        size = _FIRST_BYTES
        # A runtime may load a kernel at its first launch, which must not happen behind the gate.
        device.launch([kernels.bind(harness.stream("copy", size), buffers)])
        device.synchronize()
        while size < largest and time_us(size, 1) * 8 < _SLOW_US:
            size = min(size * 8, largest)
        return round(2 * size / max(time_us(size, 3), 1e-3) / 1e3, 3)
    finally:
        for address in buffers.values():
            device.free(address)
