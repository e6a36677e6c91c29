"""Our kernels for fused_moe: their parameters, and the launches of each pipeline."""

import itertools

from cktune.core.params import Config, Params, Problem, Value
from cktune.core.plan import Launch, Plan, ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe.constraints import broken_rule, waste
from cktune.operators.fused_moe.inputs import BEYOND_FP16, NO_EXPERT
from cktune.operators.fused_moe.sort_and_shuffle import (
    SOURCE,
    most_tiles,
    sorting_launch,
    sorting_workspaces,
    weight_layout,
)
from cktune.operators.fused_moe.tiling import footprints, gemms_of
from cktune.spec.gemm import WARP_TILES, WGMMA, Footprint, Gemm, warp_tiles_of
from cktune.spec.operator import Implementation
from cktune.spec.setting import Setting
from cktune.store.files import SWEEPS

_FINISH_THREADS = 256
_CHUNK_ELEMENTS = 8


def _gemm_parameters(g: int, name: str, block_n: int, block_k: int) -> tuple[Setting, ...]:
    return (
        Setting(f"block_n{g}", block_n, f"{name}: columns of a block's tile"),
        Setting(f"block_k{g}", block_k, f"{name}: the K step"),
        Setting(f"warp_per_block_m{g}", 1, f"{name}: waves down the rows"),
        Setting(f"warp_per_block_n{g}", 4, f"{name}: waves along the columns"),
        Setting(f"warp_per_block_k{g}", 1, f"{name}: waves that share out K"),
        Setting(f"warp_tile{g}", WARP_TILES[0], f"{name}: M x N x K on the matrix cores", WARP_TILES),
    )


class Native(Implementation):
    revision = 3
    optional_edges = (NO_EXPERT, BEYOND_FP16)
    # The operator's have too many tokens for the direct pipeline.
    check_sizes = ("3x272x144x16x4",)
    sweep = SWEEPS / "fused_moe.toml"
    parameters = (
        Setting(
            "pipeline",
            "fused",
            "one GEMM kernel with atomics, two without, or two with no sorting",
            ("fused", "split", "direct"),
        ),
        Setting("block_m", 32, "sorted rows in a tile, for both GEMMs"),
        *_gemm_parameters(0, "gate and up", 512, 128),
        *_gemm_parameters(1, "down", 128, 512),
        Setting("pipeline_depth", 2, "K steps whose operands are held or in flight", tuple(range(2, 9))),
        Setting("group_m", 1, "block order: tiles of rows that go across the columns together"),
        Setting(
            "chiplets", 1, "block order: caches that get blocks in turn (8 on an MI300X)", (1, 2, 4, 6, 8)
        ),
        Setting("stream_weights", False, "mark the weights as read once"),
    )

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        return None if target.matrix else f"{target.arch} lacks the matrix instructions of gfx90a and later"

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns CK's only config, with its tiles halved, the K step first, until it fits."""
        tile = warp_tiles_of(target)[0]
        nearest = [
            self.config(block_n0=n0, block_k1=n0, block_n1=n1, block_k0=k0, warp_tile0=tile, warp_tile1=tile)
            for n0, n1, k0 in itertools.product((512, 256, 128, 64), (128, 64), (128, 64, 32))
        ]
        return next((c for c in nearest if not self.invalid(problem, c, target)), nearest[-1])

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        return broken_rule(problem, config, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        return waste(problem, config)

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        pipeline = {"fused": _fused, "split": _split, "direct": _direct}[config.pipeline]
        launches, workspaces = pipeline(problem, config, target)
        repeats = {
            f"repeat_{axis}{g}": repeat
            for g, gemm in enumerate(gemms_of(problem, config))
            for axis, repeat in gemm.repeat._asdict().items()
        }
        return Plan(launches, workspaces, weight_layout(problem), Params(repeats))


def _fused(problem: Problem, config: Config, target: Target) -> tuple[tuple[Launch, ...], dict[str, int]]:
    first, second = gemms_of(problem, config)
    (footprint,) = footprints(problem, config, target)
    constants = _gate_up_constants(problem, first) | _down_constants(second)
    chunks, sums_bytes = (
        problem.tokens * problem.hidden // _CHUNK_ELEMENTS,
        4 * problem.tokens * problem.hidden,
    )
    launches = (
        sorting_launch(problem, config.block_m, "sums", sums_bytes),
        _gemm_launch("moe_fused", ("x", "sums"), constants, first, footprint, problem, config, target),
        Launch(
            SOURCE,
            "moe_cast",
            constants={"T": problem.dtype},
            threads=_FINISH_THREADS,
            grid=(ceil_div(chunks, _FINISH_THREADS),),
            arguments={"sums": "sums", "out": "out", "chunks": chunks},
        ),
    )
    return launches, {"sums": sums_bytes, **sorting_workspaces(problem, config.block_m)}


def _split(problem: Problem, config: Config, target: Target) -> tuple[tuple[Launch, ...], dict[str, int]]:
    first, second = gemms_of(problem, config)
    gate_up, down = footprints(problem, config, target)
    job = problem, config, target
    pairs, row_chunks = problem.tokens * problem.topk, problem.hidden // _CHUNK_ELEMENTS
    launches = (
        sorting_launch(problem, config.block_m),
        _gemm_launch("moe_gate_up", ("x", "y"), _gate_up_constants(problem, first), first, gate_up, *job),
        _gemm_launch("moe_down", ("y", "expert_outputs"), _down_constants(second), second, down, *job),
        Launch(
            SOURCE,
            "moe_combine",
            constants={"T": problem.dtype},
            threads=_FINISH_THREADS,
            grid=(problem.tokens, ceil_div(row_chunks, _FINISH_THREADS)),
            arguments={
                **{name: name for name in ("expert_outputs", "topk_ids", "out")},
                **{name: problem[name] for name in ("experts", "topk")},
                "row_chunks": row_chunks,
            },
        ),
    )
    workspaces = {"y": 2 * pairs * problem.intermediate, "expert_outputs": 2 * pairs * problem.hidden}
    return launches, workspaces | sorting_workspaces(problem, config.block_m)


def _direct(problem: Problem, config: Config, target: Target) -> tuple[tuple[Launch, ...], dict[str, int]]:
    first, second = gemms_of(problem, config)

    def launch(
        function: str, gemm: Gemm, grid: tuple[int, ...], options: dict[str, Value], **buffers: str
    ) -> Launch:
        tiling = {
            "block_n": gemm.block.n,
            "block_k": gemm.block.k,
            "waves_n": gemm.waves.n,
            "waves_k": gemm.waves.k,
        }
        return Launch(
            SOURCE,
            function,
            constants={**tiling, **options, "T": problem.dtype, "stream_weights": config.stream_weights},
            threads=gemm.warps * target.wave_size,
            grid=grid,
            arguments={
                **buffers,
                **{name: name for name in ("topk_ids", "topk_weights")},
                **{name: problem[name] for name in ("tokens", "hidden", "intermediate", "experts", "topk")},
            },
        )

    by_pair = (problem.topk, problem.tokens, ceil_div(problem.intermediate, first.block.n))
    by_token = (problem.tokens, ceil_div(problem.hidden, second.block.n))
    launches = (
        launch(
            "moe_direct_gate_up",
            first,
            by_pair,
            _activation_constants(problem),
            rows="x",
            weights="w1_shuffled",
            result="y",
        ),
        launch("moe_direct_down", second, by_token, {}, rows="y", weights="w2_shuffled", result="out"),
    )
    return launches, {"y": 2 * problem.tokens * problem.topk * problem.intermediate}


def _tiling_constants(g: int, gemm: Gemm) -> dict[str, Value]:
    return {
        f"block_k{g}": gemm.block.k,
        f"warp_m{g}": 64 if gemm.warp_tile == WGMMA else gemm.warp.m,
        f"warp_k{g}": gemm.warp.k,
        **{f"warp_per_block_{axis}{g}": waves for axis, waves in gemm.waves._asdict().items()},
    }


def _activation_constants(problem: Problem) -> dict[str, Value]:
    return {"gate_up": problem.gating == "gate_up", "gelu": problem.activation == "gelu"}


def _gate_up_constants(problem: Problem, gemm: Gemm) -> dict[str, Value]:
    return {**_tiling_constants(0, gemm), **_activation_constants(problem), "slice": gemm.block.n}


def _down_constants(gemm: Gemm) -> dict[str, Value]:
    return {**_tiling_constants(1, gemm), "block_n1": gemm.block.n}


def _gemm_launch(
    function: str,
    rows_and_result: tuple[str, str],
    constants: dict[str, Value],
    gemm: Gemm,
    footprint: Footprint,
    problem: Problem,
    config: Config,
    target: Target,
) -> Launch:
    """Returns a launch with a block for each tile of rows and each slice of `gemm`'s columns."""
    rows, result = rows_and_result
    slices = ceil_div(problem.intermediate if rows == "x" else problem.hidden, gemm.block.n)
    blocks = most_tiles(problem, config.block_m) * slices
    return Launch(
        SOURCE,
        function,
        constants={
            **constants,
            **{name: config[name] for name in ("block_m", "pipeline_depth", "stream_weights")},
            "T": problem.dtype,
            "lds_bytes": footprint.lds_bytes,
        },
        threads=footprint.threads,
        grid=(ceil_div(blocks, config.chiplets) * config.chiplets,),
        arguments={
            "rows": rows,
            "w1": "w1_shuffled",
            "w2": "w2_shuffled",
            "result": result,
            **{name: name for name in sorting_workspaces(problem, config.block_m)},
            **{name: problem[name] for name in ("tokens", "hidden", "intermediate", "topk")},
            **{name: config[name] for name in ("group_m", "chiplets")},
            "slices": slices,
        },
        dynamic_lds=footprint.lds_bytes,
        min_blocks=2 if footprint.two_fit(target) else 1,
    )
