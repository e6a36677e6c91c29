"""Times a tuned kernel and its peers the same way, in one process, on PyTorch's tensors."""

import math
import statistics
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch

from cktune.build.builder import Builder
from cktune.core.params import Config, Problem
from cktune.core.plan import Launch
from cktune.devices.cuda_driver import CudaDriver
from cktune.devices.gpu import Gpu
from cktune.devices.loaded_kernels import LoadedKernels
from cktune.operators.registry import find_operator

Tensors = Mapping[str, torch.Tensor]
Step = Callable[[int], object]
"""Runs once, on the copy of the data with that number."""


@cache
def gpu() -> Gpu:
    return Gpu(CudaDriver(), 0)


@cache
def _loader() -> tuple[LoadedKernels, Builder]:
    return LoadedKernels(gpu()), Builder(gpu().description.target)


@cache
def _filler() -> torch.Tensor:
    return torch.ones(gpu().description.target.cache_bytes, dtype=torch.int32, device="cuda")


def copies_for(bytes_moved: int) -> int:
    """Enough copies of the data that none is still in the cache when its turn comes again."""
    return min(128, math.ceil(2 * gpu().description.target.cache_bytes / bytes_moved) + 1)


def kernel_step(operator: str, problem: Problem, config: Config, copies: list[Tensors]) -> Step:
    """Our kernel, on PyTorch's current stream. Weights are laid out once, from the first copy."""
    target = gpu().description.target
    plan = find_operator(operator).implementations[0].plan(problem, config, target)
    program, builder = _loader()
    for kernel in plan.kernels:
        program.load(kernel, builder.get(kernel))
    sizes = {**plan.workspaces, **(plan.layout.buffers if plan.layout else {})}
    scratch = {name: torch.empty(size, dtype=torch.uint8, device="cuda") for name, size in sizes.items()}

    def bind(launches: tuple[Launch, ...], tensors: Tensors) -> list[Any]:
        addresses = {name: tensor.data_ptr() for name, tensor in {**tensors, **scratch}.items()}
        return [program.bind(launch, addresses) for launch in launches]

    def issue(calls: list[Any], _keep_alive: object = (scratch, copies)) -> None:
        for call in calls:
            gpu().driver.launch(call, torch.cuda.current_stream().cuda_stream)

    issue(bind(plan.layout.launches, copies[0]) if plan.layout else [])
    bound = [bind(plan.launches, tensors) for tensors in copies]
    return lambda copy: issue(bound[copy])


def copy_step(bytes_moved: int, copies: int) -> Step:
    """A plain elementwise pass that reads half of `bytes_moved` and writes the other half."""
    pairs = [[torch.rand(bytes_moved // 8, device="cuda") for _ in range(2)] for _ in range(copies)]
    return lambda copy: torch.neg(pairs[copy][0], out=pairs[copy][1])


def race(steps: Mapping[Any, Step], copies: int, launches: int, rounds: int = 15) -> dict[Any, float]:
    """Median microseconds a launch: graphs over rotating copies, in turns, the cache emptied before each."""
    graphs = {}
    for name, step in steps.items():
        step(0)
        torch.cuda.synchronize()
        graphs[name] = torch.cuda.CUDAGraph()
        # torch.cuda.graph() would also collect garbage, which takes longer than all the timing.
        with torch.cuda.stream(torch.cuda.Stream()):
            graphs[name].capture_begin()
            for launch in range(launches):
                step(launch % copies)
            graphs[name].capture_end()
        graphs[name].replay()
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    samples: dict[Any, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, graph in graphs.items():
            # The device is kept busy while the host queues the rest.
            torch.cuda._sleep(200_000)
            _filler().max()
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
            samples[name].append(start.elapsed_time(stop) * 1e3 / launches)
    return {name: statistics.median(taken) for name, taken in samples.items()}


def launches_for(time_us: float) -> int:
    return max(2, min(128, round(2000 / time_us)))
