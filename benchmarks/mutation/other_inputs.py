"""Runs a kernel on inputs that the check does not use, to find out whether it passed only by luck."""

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.random import Generator

from cktune.bench.cases import Case, make_cases
from cktune.core.params import Problem
from cktune.core.plan import CodeObject, Kernel
from cktune.devices.cpu import Cpu
from cktune.devices.device import Region
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.spec.operator import Arrays
from cktune.spec.tensor import Array, Bounds, Tensor
from mutation.trials import Trial

_SEED = 1

_DISTORTIONS: dict[str, Callable[[Array, Any, Generator], Array]] = {
    "small": lambda x, limits, rng: x * 2.0**-10,
    "large": lambda x, limits, rng: x * 2.0**6,
    "tiny": lambda x, limits, rng: x * float(limits.smallest_normal) ** 0.75,
    "huge": lambda x, limits, rng: x * float(limits.max) ** 0.5,
    "negative": lambda x, limits, rng: -np.abs(x),
    "positive": lambda x, limits, rng: np.abs(x),
    "few values": lambda x, limits, rng: np.round(2 * x / np.abs(x).max()),
    "mostly zero": lambda x, limits, rng: x * (rng.random(x.shape) < 0.1),
    "heavy tails": lambda x, limits, rng: x * np.exp2(rng.uniform(-8, 4, x.shape)),
    "one NaN": lambda x, limits, rng: np.where(rng.permutation(x.size).reshape(x.shape), x, np.nan),
}


class Output(NamedTuple):
    digest: str
    """Of the bits of every element whose value the reference specifies."""
    within_bounds: bool


def other_cases(trial: Trial, distorted: Sequence[str]) -> dict[str, Case]:
    """Returns the check's cases from another seed, and distortions that know nothing of the operator."""
    present = trial.operator.tensors(trial.problem, trial.target)
    # Quantised codes have too little range to be distorted.
    wide = [name for name in distorted if name in present and present[name].numpy.itemsize > 1]
    labels = [(name, how) for name in wide for how in _DISTORTIONS]

    def distort(problem: Problem, inputs: Arrays, rng: Generator) -> list[Arrays]:
        return [
            {name: _DISTORTIONS[how](inputs[name].astype(float), ml_dtypes.finfo(inputs[name].dtype), rng)}
            for name, how in labels
        ]

    operator = copy.copy(trial.operator)
    vars(operator).update(more_inputs=distort, edge_inputs=lambda *_: {})
    _, *distortions = make_cases(operator, trial.problem, trial.target, _SEED)
    redrawn = make_cases(trial.operator, trial.problem, trial.target, _SEED)
    return {
        **{f"{name}: {how}": case for (name, how), case in zip(labels, distortions, strict=True)},
        **{f"another draw of case {i} ({case.edge or 'ordinary'})": case for i, case in enumerate(redrawn)},
    }


def outputs_of(
    trial: Trial, code: Mapping[Kernel, CodeObject], cases: Mapping[str, Case]
) -> dict[str, Output]:
    device, plan = Cpu(trial.target.arch), trial.plan
    kernels = LoadedKernels(device)
    for kernel, image in code.items():
        kernels.load(kernel, image)
    tensors = trial.operator.tensors(trial.problem, trial.target)
    sizes = {name: tensor.span_bytes for name, tensor in tensors.items()} | dict(plan.workspaces)
    sizes |= plan.layout.buffers if plan.layout else {}
    starts = {name: device.allocate(size) for name, size in sizes.items()}
    regions = [Region(starts[name], size, size, size, True) for name, size in sizes.items()]
    held: dict[str, Array] = {}
    outputs = {}
    for number, (label, case) in enumerate(cases.items()):
        changed = {name for name, array in case.inputs.items() if held.get(name) is not array}
        for name in changed:
            device.upload(starts[name], _spread(case.inputs[name], tensors[name]))
        held = {name: array for name, array in case.inputs.items() if tensors[name].role == "in"}
        addresses = dict(starts)
        for name, row in case.first_rows.items():
            addresses[name] -= row * (tensors[name].stride or 0) * tensors[name].numpy.itemsize
        layout = plan.layout.launches if plan.layout else ()
        stale = [launch for launch in layout if changed.intersection(launch.arguments.values())]
        calls = [kernels.bind(launch, addresses) for launch in (*stale, *plan.launches)]
        device.launch(calls, reverse=number % 2 == 1, regions=regions)
        written = {
            name: _gather(device.download(starts[name], sizes[name]), tensors[name]) for name in case.bounds
        }
        outputs[label] = _summarise(written, case.bounds)
    return outputs


def _spread(pattern: Array, tensor: Tensor) -> bytes:
    data = bytearray(tensor.span_bytes)
    _view(data, tensor)[...] = np.resize(pattern, tensor.shape)
    return bytes(data)


def _gather(data: bytes, tensor: Tensor) -> Array:
    return _view(data, tensor).ravel()


def _view(data: bytes | bytearray, tensor: Tensor) -> Array:
    strides = [stride * tensor.numpy.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, tensor.numpy, data, strides=strides)


def _summarise(written: Mapping[str, Array], bounds: Mapping[str, Bounds]) -> Output:
    digest, within = hashlib.sha256(), True
    with np.errstate(invalid="ignore"):
        for name, array in written.items():
            values = array.astype(float)
            low, high = (
                np.resize(b.astype(float), array.size) for b in (bounds[name].low, bounds[name].high)
            )
            right = np.where(np.isnan(low), np.isnan(values), (low <= values) & (values <= high))
            within &= bool(np.all(right | (low > high)))
            digest.update(np.where(np.isnan(values), np.nan, values)[~(low > high)].tobytes())
    return Output(digest.hexdigest(), within)
