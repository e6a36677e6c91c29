"""The parts of model_to_call.py that call the tuned kernels from PyTorch and CuPy."""

import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import torch
from model_layer import Layer, Tensors, compare

import cktune

# The call beneath cktune's on each device.
DRIVER_CALLS = {
    "cuda": ("cuda.bindings.driver", "cuLaunchKernel"),
    "hip": ("rocm.bindings.hip", "hipModuleLaunchKernel"),
}
# About 50 ms. The inputs arrive this late, so a kernel launched on the wrong stream would read zeros.
DELAY_CYCLES = 10**8


class Calls:
    def __init__(self, config: dict, device: str, folder: Path, most_tokens: int) -> None:
        self.config, self.device, self.folder, self.most_tokens = config, device, folder, most_tokens
        self.synchronize = (lambda: None) if device == "cpu" else torch.cuda.synchronize

    def parts(self) -> list[Callable[[], None]]:
        anywhere = [self.match_pytorch, self.from_a_bundle, self.from_another_thread]
        on_a_gpu = [self.host_time, self.side_stream, self.graph, self.cupy_fp32, self.cupy_bf16]
        # A capture that fails can spoil the stream for whatever follows, so the riskiest goes last.
        return anywhere if self.device == "cpu" else [*anywhere, *on_a_gpu, self.graph_without_warm_up]

    @cached_property
    def layer(self) -> Layer:
        torch.manual_seed(0)
        return Layer(self.config, "cpu" if self.device == "cpu" else "cuda")

    @cached_property
    def steps(self) -> dict[str, Callable]:
        return self.load("best.json", w1=self.layer.w1, w2=self.layer.w2)

    def load(self, name: str, **weights: object) -> dict[str, Callable]:
        tuned = cktune.load(self.folder / name)
        experts = tuned.prepare("fused_moe", **weights, max_tokens=self.most_tokens)
        return {
            "topk": partial(tuned.call, "topk"),
            "fused_moe": experts.call,
            "rotary": partial(tuned.call, "rotary"),
        }

    def forward(self, batch: Tensors, steps: dict[str, Callable] | None = None) -> None:
        for operator, keywords in self.layer.keywords(batch).items():
            (steps or self.steps)[operator](**keywords)

    def check(self, tokens: int, run: Callable[[Tensors], None]) -> None:
        batch = self.layer.batch(min(tokens, self.most_tokens))
        expected = self.layer.expected(batch)
        self.synchronize()
        run(batch)
        self.synchronize()
        print(f"  {len(batch['x'])} tokens: {compare(batch, expected)}")

    def match_pytorch(self) -> None:
        for tokens in (1, 3, 100, 1500, 4096):
            self.check(tokens, self.forward)

    def from_a_bundle(self) -> None:
        steps = self.load("bundle", w1=self.layer.w1, w2=self.layer.w2)
        for tokens in (5, 300):
            self.check(tokens, lambda batch: self.forward(batch, steps))

    def from_another_thread(self) -> None:
        steps = self.steps
        with ThreadPoolExecutor(1) as pool:
            self.check(7, lambda batch: pool.submit(self.forward, batch, steps).result())

    def host_time(self) -> None:
        module_name, function = DRIVER_CALLS[self.device]
        module = import_module(module_name)
        launch, added = getattr(module, function), []
        # Two batches in turn, so that every call has new addresses to set.
        batches = [self.layer.keywords(self.layer.batch(1)) for _ in range(2)]
        for operator, step in self.steps.items():
            first, second = (batch[operator] for batch in batches)
            step(**first)
            with mock.patch.object(module, function, wraps=launch) as spy:
                step(**second)
            launches = [call.args for call in spy.call_args_list]
            assert launches

            def ours(step=step, first=first, second=second):
                step(**first)
                step(**second)

            def drivers(launches=launches * 2):
                for arguments in launches:
                    launch(*arguments)

            whole, bare = (self.microseconds(pair) / 2 for pair in (ours, drivers))
            added.append(whole - bare)
            print(
                f"  {operator}: {whole:.1f} us a call, of which the driver takes {bare:.1f} for "
                f"{len(launches)} launches: it adds {added[-1]:.1f} us (the goal is 20)"
            )
        assert max(added) < 20, "over the goal"

    def microseconds(self, work: Callable[[], None], repeats: int = 25) -> float:
        """Few enough launches at a time that the driver's queue never makes the host wait."""
        samples = []
        for _ in range(41):
            self.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                work()
            samples.append((time.perf_counter() - start) / repeats * 1e6)
        return statistics.median(samples)

    def late(self, batch: Tensors, stream: "torch.cuda.Stream") -> None:
        """Has the inputs arrive on `stream` after a delay. Until then they are zero."""
        saved = {name: tensor.clone() for name, tensor in batch.items()}
        for tensor in batch.values():
            tensor.zero_()
        self.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY_CYCLES)
            for name, tensor in batch.items():
                tensor.copy_(saved[name])
                saved[name].record_stream(stream)

    def side_stream(self) -> None:
        def run(batch: Tensors) -> None:
            self.forward(self.layer.batch(len(batch["x"])))
            self.late(batch, stream := torch.cuda.Stream())
            with torch.cuda.stream(stream):
                self.forward(batch)

        self.check(33, run)

    def replay(self, batch: Tensors, steps: dict[str, Callable]) -> None:
        static, graph = self.layer.batch(len(batch["x"])), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            before = torch.cuda.memory_stats()["allocation.all.allocated"]
            self.forward(static, steps)
            allocations = torch.cuda.memory_stats()["allocation.all.allocated"] - before
        assert allocations == 0, f"{allocations} allocations under capture"
        for name in batch:
            static[name].copy_(batch[name])
        graph.replay()
        self.synchronize()
        batch.update(static)

    def graph(self) -> None:
        self.forward(self.layer.batch(48))
        # The second size has the same kernels, and has never been called.
        for tokens in (48, 49):
            self.check(tokens, partial(self.replay, steps=self.steps))

    def graph_without_warm_up(self) -> None:
        steps = self.load("best.json", w1=self.layer.w1, w2=self.layer.w2)
        self.check(200, partial(self.replay, steps=steps))

    def cupy_fp32(self) -> None:
        cupy = import_module("cupy")
        wide = np.random.default_rng(0).standard_normal((50, 256), np.float32)
        x, out = cupy.asarray(wide)[:, 128:], cupy.empty((50, 8), np.float32)
        indices = cupy.empty((50, 8), np.int32)
        with warnings.catch_warnings(action="ignore", category=cktune.CktuneWarning):
            self.steps["topk"](x=x, values=out, indices=indices, activation="none", renormalize=False)
        assert (indices.get() == np.argsort(-wide[:, 128:], axis=1, kind="stable")[:, :8]).all()
        print("  the baseline, compiled on demand, sorts a strided view as NumPy does")

    def cupy_bf16(self) -> None:
        cupy = import_module("cupy")

        def borrowed(value: object) -> object:
            if not isinstance(value, torch.Tensor):
                return value
            name = str(value.dtype).removeprefix("torch.")
            dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
            size = value.untyped_storage().nbytes() - value.storage_offset() * dtype.itemsize
            memory = cupy.cuda.UnownedMemory(value.data_ptr(), size, value, value.device.index)
            strides = tuple(stride * dtype.itemsize for stride in value.stride())
            return cupy.ndarray(tuple(value.shape), dtype, cupy.cuda.MemoryPointer(memory, 0), strides)

        def forward(batch: Tensors) -> None:
            for operator, keywords in self.layer.keywords(batch).items():
                steps[operator](**{name: borrowed(value) for name, value in keywords.items()})

        def run(batch: Tensors) -> None:
            forward(self.layer.batch(len(batch["x"])))
            self.synchronize()
            self.late(batch, torch.cuda.ExternalStream(stream.ptr))
            with stream:
                forward(batch)

        self.synchronize()
        steps = self.load("best.json", w1=borrowed(self.layer.w1), w2=borrowed(self.layer.w2))
        # PyTorch's allocator goes on using the stream, so it must outlive this part.
        stream = self.cupy_stream = cupy.cuda.Stream(non_blocking=True)
        self.check(20, run)
