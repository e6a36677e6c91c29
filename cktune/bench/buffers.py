"""One problem's tensors, workspaces and weight layouts on the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cktune.bench.harness import Guarded
from cktune.bench.rotation import Rotation
from cktune.core.plan import Layout, Plan, ceil_div
from cktune.devices.device import Call, Device
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.spec.tensor import Array, Tensor

# Guard bands and gaps hold this byte: a huge number in every float format, so reading one shows too.
ORDINARY_GUARD = 0x7B
# A NaN, which shows where a huge number would be multiplied by zero.
NAN_GUARD = 0xFF


@dataclass(eq=False)
class DeviceTensor:
    """The copies of a tensor. The check uses the first; cold timing rotates over all."""

    guarded: Guarded
    allocation: int
    copies: int
    holds: Array | None = None
    """The pattern that the first copy is known to hold."""
    all_filled: bool = False
    calls: dict[tuple[object, ...], Call] = field(default_factory=dict)

    def address(self, copy: int = 0) -> int:
        return self.allocation + copy % self.copies * self.guarded.bytes + self.guarded.guard_bytes


class ProblemBuffers:
    def __init__(self, device: Device, kernels: LoadedKernels, rotation: Rotation) -> None:
        self.device = device
        self.kernels = kernels
        self.rotation = rotation
        self.compute_units = device.description.target.compute_units
        self.tensors: dict[str, DeviceTensor] = {}
        self._allocations: list[int] = []
        self._patterns: dict[int, tuple[Array, int]] = {}
        self._scratch: dict[tuple[str, str, int], DeviceTensor] = {}
        self._laid_out: dict[str, list[Array | None]] = {}

    def add_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            self.tensors[name] = self._region(tensor, self.rotation.copies_of(tensor.span_bytes))

    def allocate(self, size: int) -> int:
        self._allocations.append(self.device.allocate(size))
        return self._allocations[-1]

    def close(self) -> None:
        self.device.synchronize()
        while self._allocations:
            self.device.free(self._allocations.pop())

    def pattern(self, array: Array) -> int:
        """The address of `array` on the device."""
        if id(array) not in self._patterns:
            address = self.allocate(array.nbytes)
            self.device.upload(address, array.tobytes())
            # Holding the array keeps its id from being given to another.
            self._patterns[id(array)] = array, address
        return self._patterns[id(array)][1]

    def fill(self, region: DeviceTensor, array: Array, guard_byte: int, copies: int = 1) -> Call:
        key = ("fill", id(array), guard_byte, copies)
        if key not in region.calls:
            launch = region.guarded.fill(array.size, guard_byte, copies, self.compute_units)
            addresses = {"allocation": region.allocation, "pattern": self.pattern(array)}
            region.calls[key] = self.kernels.bind(launch, addresses)
        return region.calls[key]

    def load_input(self, name: str, array: Array, guard_byte: int) -> None:
        """Makes the first copy of a read-only tensor hold `array`; the others get the first array loaded."""
        region = self.tensors[name]
        if region.holds is not array:
            self.device.launch(
                [self.fill(region, array, guard_byte, 1 if region.all_filled else region.copies)]
            )
            region.holds, region.all_filled = array, True

    def invalidate(self) -> None:
        """After a wrong kernel, which may have written anywhere, everything is made afresh."""
        self._laid_out.clear()
        for region in self.tensors.values():
            region.holds, region.all_filled = None, False

    def workspaces(self, plan: Plan) -> dict[str, DeviceTensor]:
        return {name: self._buffer("", name, size, 1) for name, size in plan.workspaces.items()}

    def calls(self, plan: Plan, copies: int = 1) -> list[Sequence[Call]]:
        """The plan's calls on each of the first `copies` copies."""
        regions = {**self.tensors, **self.workspaces(plan), **self._weights(plan.layout)}
        address_sets = [self._addresses(regions, copy) for copy in range(copies)]
        return list(
            zip(*(self.kernels.bind_each(launch, address_sets) for launch in plan.launches), strict=True)
        )

    def lay_out(self, layout: Layout | None) -> None:
        """Brings the layout's buffers up to date with the tensors that they are made from."""
        if layout is None:
            return
        names = {value for launch in layout.launches for value in launch.arguments.values()}
        sources = [region.holds for name, region in self.tensors.items() if name in names]
        if list(map(id, self._laid_out.get(layout.name, [self]))) != list(map(id, sources)):
            weights = self._weights(layout)
            for copy in range(max(region.copies for region in weights.values())):
                addresses = self._addresses({**self.tensors, **weights}, copy)
                self.device.launch([self.kernels.bind(launch, addresses) for launch in layout.launches])
            self._laid_out[layout.name] = sources

    def _weights(self, layout: Layout | None) -> dict[str, DeviceTensor]:
        if layout is None:
            return {}
        copies_of = self.rotation.copies_of
        return {
            name: self._buffer(layout.name, name, size, copies_of(size))
            for name, size in layout.buffers.items()
        }

    def _buffer(self, owner: str, name: str, size: int, copies: int) -> DeviceTensor:
        key = (owner, name, size)
        if key not in self._scratch:
            self._scratch[key] = self._region(Tensor((ceil_div(size or 1, 16) * 16,), "int8", "out"), copies)
        return self._scratch[key]

    def _region(self, tensor: Tensor, copies: int) -> DeviceTensor:
        guarded = Guarded(tensor)
        return DeviceTensor(guarded, self.allocate(guarded.bytes * copies), copies)

    @staticmethod
    def _addresses(regions: Mapping[str, DeviceTensor], copy: int) -> dict[str, int]:
        return {name: region.address(copy) for name, region in regions.items()}
