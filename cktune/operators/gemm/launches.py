"""The launches and workspaces of our dense GEMM."""

from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Argument, Launch, Plan, ceil_div
from cktune.core.target import Target
from cktune.operators.gemm.operands import scale_columns, x_dtype
from cktune.operators.gemm.tiling import footprint_of, gemm_of, operands_on, tile_counts, weights_of
from cktune.spec.gemm import Gemm
from cktune.spec.weight_layout import CHUNK_BYTES, shuffled_layout
from cktune.store.files import KERNELS

SOURCE = KERNELS / "gemm" / "gemm.hip"

_CONVERT_THREADS, _REDUCE_THREADS, _REDUCED_COLUMNS = 256, 128, 4


def plan_of(problem: Problem, config: Config, target: Target) -> Plan:
    gemm, is_split = gemm_of(problem, config, target), config.split_k > 1
    launches, workspaces = [], {}
    inputs: dict[str, Argument] = {"x": "x"}
    if problem.quant != "none":
        inputs |= {"x_scale": "x_scale", "w_scale": "w_converted_scale"}
    if problem.bias:
        inputs["bias"] = "w_converted_bias"
    if _converts_x(problem, target):
        launches.append(_convert_x(problem, target))
        inputs |= {"x": "x_codes", "x_scale": "x_converted_scale"}
        workspaces["x_codes"] = problem.m * problem.k * gemm.operands.bits // 8
        workspaces["x_converted_scale"] = 4 * problem.m * scale_columns(problem)
    launches.append(
        _tiles(problem, config, target, gemm, {**inputs, "result": "sums" if is_split else "out"})
    )
    if is_split:
        launches.append(_reduce(problem, config, {name: inputs[name] for name in inputs if name != "x"}))
        workspaces["sums"] = 4 * config.split_k * problem.m * problem.n
    layout = shuffled_layout(SOURCE, problem.quant, [weights_of(problem)], target)
    repeats = Params({f"repeat_{axis}": repeat for axis, repeat in gemm.repeat._asdict().items()})
    return Plan(tuple(launches), workspaces, layout, repeats)


def _converts_x(problem: Problem, target: Target) -> bool:
    if not problem.quant.startswith("fp8"):
        return False
    return not target.fp8_in_hardware or x_dtype(problem, target) != f"fp8_{target.fp8}"


def _convert_x(problem: Problem, target: Target) -> Launch:
    operands, chunks = operands_on(problem, target), problem.m * problem.k // CHUNK_BYTES
    return Launch(
        SOURCE,
        "gemm_convert_x",
        constants={"Weights": f"Fp8Weights<{operands.type}>"},
        threads=_CONVERT_THREADS,
        grid=(ceil_div(chunks, _CONVERT_THREADS),),
        arguments={
            "x": "x",
            "x_scale": "x_scale",
            "codes": "x_codes",
            "scales": "x_converted_scale",
            "chunks": chunks,
            "scale_count": problem.m * scale_columns(problem),
            "factor": operands.scale_factor(x_dtype(problem, target), target),
        },
    )


def _tiles(
    problem: Problem, config: Config, target: Target, gemm: Gemm, buffers: dict[str, Argument]
) -> Launch:
    footprint, (tiles, slices) = footprint_of(gemm, config, target), tile_counts(problem, config)
    return Launch(
        SOURCE,
        "gemm_tiles",
        constants={
            **gemm.constants(),
            **{name: config[name] for name in ("block_m", "block_n", "pipeline_depth", "stream_weights")},
            "T": problem.dtype,
            "Weights": gemm.operands.weights,
            "bias": problem.bias,
            "is_split": config.split_k > 1,
            "lds_bytes": footprint.lds_bytes,
        },
        threads=footprint.threads,
        grid=(ceil_div(tiles * slices, config.chiplets) * config.chiplets, config.split_k),
        arguments={
            **buffers,
            "w": "w_shuffled",
            **{name: problem[name] for name in "mnk"},
            "parts": config.split_k,
            "padded_chunks": weights_of(problem).padded_chunks,
            "slices": slices,
            **{name: config[name] for name in ("group_m", "chiplets")},
        },
        dynamic_lds=footprint.lds_bytes,
        min_blocks=2 if footprint.two_fit(target) else 1,
    )


def _reduce(problem: Problem, config: Config, buffers: dict[str, Argument]) -> Launch:
    return Launch(
        SOURCE,
        "gemm_reduce",
        constants={
            "T": problem.dtype,
            "Sum": "i32" if problem.quant == "int8" else "float",
            "scaled": problem.quant in ("int8", "fp8_channel"),
            "bias": problem.bias,
        },
        threads=_REDUCE_THREADS,
        grid=(problem.m, ceil_div(problem.n, _REDUCE_THREADS * _REDUCED_COLUMNS)),
        arguments={
            **buffers,
            "sums": "sums",
            "out": "out",
            "m": problem.m,
            "n": problem.n,
            "parts": config.split_k,
        },
    )
