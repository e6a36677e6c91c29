"""A user's operator that uses every member in docs/own-operator.md, and the whole tile library."""

from pathlib import Path

import numpy as np

from cktune.custom import Bounds, Implementation, Launch, Operator, Plan, Setting, Tensor, Work, distinct_rows

SOURCE = Path(__file__).with_suffix(".hip")
THREADS = 128
GEMM_LDS = 32 * 1024


def _fp8_is_ocp(target):
    return target.arch.startswith(("gfx950", "gfx12", "sm_"))


def _facts(target):
    t, wave = np.arange(THREADS), target.wave_size
    first = t // wave * wave
    facts = [
        *(wave, _fp8_is_ocp(target), t),
        *(3 * (THREADS - 1 - t), 5 * (t ^ 1)),
        *(t ^ 4, first + 3, wave // 4, t // wave, first + wave - 1, t // 4 * 16 + 6),
        *(THREADS, THREADS - 1),
        *(2 * t + 1, np.minimum(t, 7), 2 ** (t % 8), t + 1, t + 1, 31 - np.floor(np.log2(t + 1))),
        *(t, t, t, 0x38 if _fp8_is_ocp(target) else 0x40, 0x40003C00, 0x40003F80),
    ]
    return np.array([np.broadcast_to(fact, THREADS) for fact in facts]).astype(np.int32)


class Kernels(Implementation):
    sweep = Path(__file__).with_suffix(".toml")
    parameters = (Setting("repeat_n", 2, "vectors that a thread holds", (1, 2, 3, 4)),)

    def baseline(self, problem, target):
        return self.config(repeat_n=2)

    def invalid(self, problem, config, target):
        if target.lds_bytes < GEMM_LDS or target.compute_units < 1:
            return "the chip is too small"
        return "repeat_n must be a power of two" if config.repeat_n == 3 else None

    def wasteful(self, problem, config, target):
        return "the tile is mostly padding" if config.repeat_n == 4 else None

    def plan(self, problem, config, target):
        def named(*names):
            return {name: name for name in names}

        tiles = Launch(
            SOURCE,
            "probe_tiles",
            {"T": problem.dtype, "repeat_n": config.repeat_n},
            256,
            (-(-problem.m // 4),),
            {
                **named("x", "weight", "y", "as_int8", "as_fp8", "sums", "maxima"),
                **{"m": problem.m, "n": problem.n, "x_stride": problem.x_stride},
                "gain": -1.0 if problem.sign == "minus" else 1.0,
            },
        )
        lanes = Launch(
            source=SOURCE,
            function="probe_lanes",
            constants={},
            threads=THREADS,
            grid=(1, 1, 1),
            arguments=named("ramp", "facts", "counters", "copy"),
            dynamic_lds=4 * THREADS,
        )
        constants = {"T": problem.dtype, "mma_k": 32 if target.arch.startswith("gfx9") else 16}
        gemm = Launch(
            SOURCE, "probe_gemm", constants, 2 * target.wave_size, (1,), named("a", "b", "product"), GEMM_LDS
        )
        return Plan((tiles, lanes, gemm), workspaces={"counters": 8})


class Probe(Operator):
    """Shows each part of the tile library."""

    name = "probe"
    dimensions = ("m", "n")
    dtypes = ("bf16", "fp16")
    options = (
        Setting("sign", "plus", "of y", choices=("plus", "minus")),
        Setting("x_stride", lambda dimensions: dimensions.n + 4, "elements between the rows of x"),
        Setting("largest", 8, "the largest magnitude in x", hint=True),
    )
    implementations = (Kernels(),)
    check_sizes = ("5x1100",)

    def unsupported(self, problem):
        return "n must be a multiple of 4" if problem.n % 4 else None

    def tensors(self, problem, target):
        m, n, dtype = problem.m, problem.n, problem.dtype
        return {
            "x": Tensor((m, n), dtype, role="in", stride=problem.x_stride),
            "weight": Tensor((n,), "fp32"),
            "y": Tensor((m, n), dtype, "out"),
            "as_int8": Tensor((m, n), "int8", "out"),
            "as_fp8": Tensor((m, n), "fp8_ocp" if _fp8_is_ocp(target) else "fp8_fnuz", "out"),
            "sums": Tensor((m,), "fp32", "out", any_alignment=True),
            "maxima": Tensor((m,), "fp32", "out"),
            "ramp": Tensor((4 * THREADS,), "fp32", any_length=True),
            "facts": Tensor(_facts(target).shape, "int32", "out"),
            "copy": Tensor((5 * THREADS,), "fp32", "out"),
            "a": Tensor((32, 128), dtype),
            "b": Tensor((64, 128), dtype),
            "product": Tensor((32, 64), "fp32", "out"),
            "untouched": Tensor((3,), "int64", "inout"),
        }

    def work(self, problem):
        return Work(6 * problem.m * problem.n, flops=2 * 32 * 64 * 128)

    def inputs(self, problem, rng):
        rows = distinct_rows(problem.m, problem.n)
        return {
            "x": rng.integers(-problem.largest, problem.largest + 1, (rows, problem.n)).astype(float),
            "weight": rng.integers(1, 5, problem.n).astype(float),
            "ramp": np.arange(4.0 * THREADS),
            "a": rng.integers(-3, 4, (32, 128)).astype(float),
            "b": rng.integers(-3, 4, (64, 128)).astype(float),
            "untouched": np.array([1, 2, 3]),
        }

    def edge_inputs(self, problem, inputs, rng):
        return {"zeros": {"x": np.zeros_like(inputs["x"])}}

    def reference(self, problem, inputs, target):
        x, weight, ramp, a, b = (inputs[name].astype(float) for name in ("x", "weight", "ramp", "a", "b"))
        plain_b = b.reshape(4, 16, 16, 8).transpose(0, 2, 1, 3).reshape(64, 128)
        exact = {
            "y": (-1 if problem.sign == "minus" else 1) * x * weight,
            "as_int8": x.astype(np.int8),
            "as_fp8": x,
            "sums": 2 * x.sum(axis=1),
            "maxima": np.abs(x).max(axis=1),
            "facts": _facts(target),
            "copy": np.concatenate([ramp.reshape(-1, 4)[:, [3, 1, 2, 3]].ravel(), ramp[:THREADS]]),
            "untouched": inputs["untouched"],
        }
        bounds = {name: Bounds.exact(values) for name, values in exact.items()}
        return {**bounds, "product": Bounds.around(a @ plain_b.T, 0.01)}


OPERATOR = Probe()
