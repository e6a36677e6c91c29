"""One problem's tensors, workspaces and weight layouts on the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cktune.bench.harness import Guarded
from cktune.bench.python.calls import Places, PythonCalls
from cktune.bench.rotation import Rotation
from cktune.core.plan import Launch, Layout, Plan, Step, ceil_div
from cktune.devices.device import Call, Device, Queued, Region
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.spec.tensor import Array, Tensor

# Guard bands and gaps hold this byte: a huge number in every float format, so reading one shows too.
ORDINARY_GUARD = 0x7B
# A NaN, which shows where a huge number would be multiplied by zero.
NAN_GUARD = 0xFF

_ALIGNMENT = 256


class Placement(NamedTuple):
    """Where the check puts the first copy of a tensor. Timing uses the default."""

    shifted: bool = False
    """Whether it starts at the least alignment that `call` accepts."""
    first_row: int = 0
    """Kernels get an address this many rows before it, as if it were that far down a table."""


USUAL = Placement()


@dataclass(eq=False)
class DeviceTensor:
    """The copies of a tensor. The check uses the first, and cold timing rotates over all."""

    tensor: Tensor
    allocation: int
    copies: int
    size: int
    """The bytes that a kernel may use. A workspace's tensor is rounded up from that."""
    holds: tuple[int, Placement] | None = None
    """The id of the array that the first copy is known to hold, and where."""
    all_filled: bool = False
    calls: dict[tuple[object, ...], Call] = field(default_factory=dict)
    """The harness's launches on it, kept so that each is bound only once."""

    def __post_init__(self) -> None:
        self._guarded = Guarded(self.tensor), Guarded(self.tensor, self.tensor.alignment % 256)
        self._patterns: dict[tuple[int, int], tuple[Array, Array]] = {}

    def guarded(self, placement: Placement = USUAL) -> Guarded:
        return self._guarded[placement.shifted]

    def start(self, placement: Placement = USUAL, copy: int = 0) -> int:
        """Returns the address of its first element."""
        guarded = self.guarded(placement)
        return self.allocation + copy % self.copies * guarded.bytes + guarded.guard_bytes

    def address(self, placement: Placement = USUAL, copy: int = 0) -> int:
        """Returns the address that kernels get."""
        skipped = placement.first_row and placement.first_row * _row_bytes(self.tensor)
        return self.start(placement, copy) - skipped

    def pattern(self, array: Array, guard_byte: int) -> Array:
        """Returns what the harness repeats to make it hold `array`: the same object each time."""
        key = id(array), guard_byte
        if key not in self._patterns:
            # Holding the array keeps its id from being given to another.
            self._patterns[key] = array, self.guarded().with_gaps(array, guard_byte, self.copies)
        return self._patterns[key][1]

    def region(self, placement: Placement, *, writable: bool) -> Region:
        rows, cols, stride = self.tensor.matrix
        runs, length, run_stride = self.tensor.runs
        # A region has one stride. It covers the gaps within rows unless all runs are evenly spaced.
        if runs > 1 and self.tensor.strides[0] == runs * run_stride:
            rows, cols, stride = self.tensor.shape[0] * runs, length, run_stride
        element = self.tensor.numpy.itemsize
        row_bytes, stride_bytes = (cols * element, stride * element) if rows > 1 else (self.size, self.size)
        return Region(self.start(placement), self.size, row_bytes, stride_bytes, writable)


class ProblemBuffers:
    """Owns a problem's device memory, and fills an input only when it must hold something else."""

    def __init__(
        self, device: Device, kernels: LoadedKernels, python: PythonCalls, rotation: Rotation
    ) -> None:
        self.device = device
        self.kernels = kernels
        self.python = python
        self.rotation = rotation
        self.compute_units = device.description.target.compute_units
        self.tensors: dict[str, DeviceTensor] = {}
        self._allocations: list[int] = []
        self._patterns: dict[int, tuple[Array, int]] = {}
        self._scratch: dict[tuple[str, str, int], DeviceTensor] = {}
        self._laid_out: dict[str, list[object]] = {}

    def add_tensor(self, name: str, tensor: Tensor, rows_before: int = 0, *, varied: bool = False) -> None:
        """Allocates a tensor, after room for `rows_before` rows that are never filled."""
        copies = self.rotation.copies_of(tensor.span_bytes, varied=varied)
        lead = ceil_div(rows_before * _row_bytes(tensor), _ALIGNMENT) * _ALIGNMENT
        allocation = self.allocate(lead + Guarded(tensor).bytes * copies) + lead
        self.tensors[name] = DeviceTensor(tensor, allocation, copies, tensor.span_bytes)

    def allocate(self, size: int) -> int:
        self._allocations.append(self.device.allocate(size))
        return self._allocations[-1]

    def close(self) -> None:
        self.device.synchronize()
        self.python.forget_problem()
        while self._allocations:
            self.device.free(self._allocations.pop())

    def pattern(self, array: Array) -> int:
        """Returns the address of `array` on the device, after uploading it the first time."""
        if id(array) not in self._patterns:
            address = self.allocate(array.nbytes)
            self.device.upload(address, array.tobytes())
            # Holding the array keeps its id from being given to another.
            self._patterns[id(array)] = array, address
        return self._patterns[id(array)][1]

    def fill(
        self,
        tensor: DeviceTensor,
        array: Array,
        guard_byte: int,
        placement: Placement = USUAL,
        copies: int = 1,
    ) -> Call:
        """Returns a call that repeats `array` over the first `copies` copies, and writes their guards."""
        key = ("fill", id(array), guard_byte, placement.shifted, copies)
        if key not in tensor.calls:
            pattern = tensor.pattern(array, guard_byte)
            launch = tensor.guarded(placement).fill(pattern.size, guard_byte, copies, self.compute_units)
            addresses = {"allocation": tensor.allocation, "pattern": self.pattern(pattern)}
            tensor.calls[key] = self.kernels.bind(launch, addresses)
        return tensor.calls[key]

    def load_input(self, name: str, array: Array, guard_byte: int, placement: Placement = USUAL) -> None:
        """Makes the first copy of a read-only tensor hold `array`."""
        tensor = self.tensors[name]
        if tensor.holds != (id(array), placement):
            self.device.launch([self.fill(tensor, array, guard_byte, placement)])
            tensor.holds = id(array), placement

    def load_timed_input(self, name: str, array: Array) -> None:
        """Makes every copy of a read-only tensor hold `array`."""
        tensor = self.tensors[name]
        if not tensor.all_filled:
            self.device.launch([self.fill(tensor, array, ORDINARY_GUARD, USUAL, tensor.copies)])
            tensor.holds, tensor.all_filled = (id(array), USUAL), True
        self.load_input(name, array, ORDINARY_GUARD)

    def invalidate(self) -> None:
        """Marks every tensor and layout to be filled again. A wrong kernel may have written anywhere."""
        self._laid_out.clear()
        for tensor in self.tensors.values():
            tensor.holds, tensor.all_filled = None, False

    def workspaces(self, plan: Plan) -> dict[str, DeviceTensor]:
        return {name: self._buffer("", name, size, 1) for name, size in plan.workspaces.items()}

    def layout_buffers(self, layout: Layout | None) -> dict[str, DeviceTensor]:
        if layout is None:
            return {}
        copies_of = self.rotation.copies_of
        return {
            name: self._buffer(layout.name, name, size, copies_of(size))
            for name, size in layout.buffers.items()
        }

    def used_by(self, plan: Plan) -> dict[str, DeviceTensor]:
        """Returns the problem's tensors with the plan's workspaces and layout buffers."""
        return {**self.tensors, **self.workspaces(plan), **self.layout_buffers(plan.layout)}

    def bind(self, step: Step, tensors: Mapping[str, DeviceTensor], addresses: Mapping[str, int]) -> Queued:
        """Returns a step of a plan or a layout, bound to run once, untimed."""
        if isinstance(step, Launch):
            return self.kernels.bind(step, addresses)
        return self.python.for_check(step, places_of(tensors, addresses))

    def calls(self, plan: Plan, copies: int) -> list[Sequence[Queued]]:
        """Returns the plan's calls on each of the first `copies` copies, for timing."""
        tensors = self.used_by(plan)
        address_sets = [
            {name: each.address(USUAL, copy) for name, each in tensors.items()} for copy in range(copies)
        ]
        by_step = [
            self.kernels.bind_each(step, address_sets)
            if isinstance(step, Launch)
            else [self.python.for_timing(step, places_of(tensors, each), copies) for each in address_sets]
            for step in plan.steps
        ]
        return list(zip(*by_step, strict=True))

    def lay_out(self, layout: Layout | None, regions: Sequence[Region] = ()) -> None:
        """Brings the layout's buffers up to date with their sources. `regions` hold for the first copy."""
        if layout is None:
            return
        sources = {name: self.tensors[name] for name in named_by(layout.steps) if name in self.tensors}
        state: list[object] = [(source.holds, source.all_filled) for source in sources.values()]
        if self._laid_out.get(layout.name) == state:
            return
        outputs = self.layout_buffers(layout)
        timed = all(source.all_filled for source in sources.values())
        # A buffer that is too large for copies is written every time, and must end as the check expects it.
        for copy in reversed(range(max(each.copies for each in outputs.values()) if timed else 1)):
            addresses = {name: each.address(USUAL, copy) for name, each in outputs.items()}
            for name, source in sources.items():
                placement = source.holds[1] if source.holds and copy % source.copies == 0 else USUAL
                addresses[name] = source.address(placement, copy)
            calls = [self.bind(step, {**sources, **outputs}, addresses) for step in layout.steps]
            self.device.launch(calls, regions=() if copy else regions)
        self._laid_out[layout.name] = state

    def _buffer(self, owner: str, name: str, size: int, copies: int) -> DeviceTensor:
        key = (owner, name, size)
        if key not in self._scratch:
            tensor = Tensor((ceil_div(size or 1, 16) * 16,), "int8", "out")
            self._scratch[key] = DeviceTensor(
                tensor, self.allocate(Guarded(tensor).bytes * copies), copies, size
            )
        return self._scratch[key]


def named_by(steps: Sequence[Step]) -> Mapping[str, None]:
    """Returns, in order, the names of the tensors and buffers that `steps` take."""
    taken = (step.arguments.values() if isinstance(step, Launch) else step.tensors or () for step in steps)
    return dict.fromkeys(value for values in taken for value in values if isinstance(value, str))


def places_of(tensors: Mapping[str, DeviceTensor], addresses: Mapping[str, int]) -> Places:
    """Pairs each tensor with its address. A table that starts before its filled rows is that much longer."""
    places = {}
    for name, each in tensors.items():
        tensor, address = each.tensor, addresses[name]
        rows_before = max(each.start() - address, 0) // _row_bytes(tensor)
        places[name] = replace(tensor, shape=(rows_before + tensor.shape[0], *tensor.shape[1:])), address
    return places


def _row_bytes(tensor: Tensor) -> int:
    return tensor.strides[0] * tensor.numpy.itemsize
