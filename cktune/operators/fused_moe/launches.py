"""The launches and workspaces of each of our pipelines."""

from dataclasses import dataclass
from functools import cached_property

from cktune.core.params import Config, Params, Problem, Value
from cktune.core.plan import Launch, Plan, ceil_div
from cktune.core.target import Target
from cktune.operators.fused_moe.quantized import launches as quantized
from cktune.operators.fused_moe.sort_and_shuffle import (
    SOURCE,
    most_tiles,
    routing_arguments,
    routing_constants,
    sorting_launch,
    sorting_workspaces,
    weight_layout,
)
from cktune.operators.fused_moe.tiling import footprints, gemms_of, quantizes_y_in_gemm, staged_bytes
from cktune.spec.gemm import WGMMA, Footprint, Gemm
from cktune.spec.quantization import format_of

_FINISH_THREADS = 256
_CHUNK_ELEMENTS = 8
# With no limit on its registers, a compiler widens all of a segment at once and leaves room for few waves.
_RESIDENT_DIRECT_THREADS = 512

_ACTIVATIONS = {
    "silu": "moe::Silu",
    "gelu": "moe::Gelu",
    "relu2": "moe::Relu2",
    "swiglu_oai": "moe::SwigluOai",
}

_Pipeline = tuple[tuple[Launch, ...], dict[str, int]]


@dataclass
class Planner:
    problem: Problem
    config: Config
    target: Target

    @cached_property
    def gemms(self) -> tuple[Gemm, Gemm]:
        return gemms_of(self.problem, self.config, self.target)

    def plan(self) -> Plan:
        problem = self.problem
        pipeline = {"fused": self._fused, "split": self._split, "direct": self._direct}[self.config.pipeline]
        repeats = {
            f"repeat_{axis}{g}": repeat
            for g, gemm in enumerate(self.gemms)
            for axis, repeat in gemm.repeat._asdict().items()
        }
        return Plan(*pipeline(), weight_layout(problem, self.target), Params(repeats))

    def _fused(self) -> _Pipeline:
        problem, block_m = self.problem, self.config.block_m
        (footprint,) = footprints(problem, self.config, self.target)
        constants = self._gate_up_constants() | self._down_constants()
        chunks, sums_bytes = (
            problem.tokens * problem.hidden // _CHUNK_ELEMENTS,
            4 * problem.tokens * problem.hidden,
        )
        launches = (
            sorting_launch(problem, block_m, "sums", sums_bytes),
            self._gemm("moe_fused", 0, constants, footprint, {"rows": "x", "result": "sums"}),
            Launch(
                SOURCE,
                "moe_cast",
                constants={"T": problem.dtype},
                threads=_FINISH_THREADS,
                grid=(ceil_div(chunks, _FINISH_THREADS),),
                arguments={"sums": "sums", "out": "out", "chunks": chunks},
            ),
        )
        return launches, {"sums": sums_bytes, **sorting_workspaces(problem, block_m)}

    def _split(self) -> _Pipeline:
        problem, target, operands = self.problem, self.target, self.gemms[0].operands
        rule, pairs = format_of(problem).activations, problem.tokens * problem.topk
        in_gemm = quantizes_y_in_gemm(problem, self.gemms[0])
        gate_up, down = footprints(problem, self.config, target)
        sorting = sorting_launch(problem, self.config.block_m)
        workspaces = {} if in_gemm else {"y": 2 * pairs * problem.intermediate}
        between: tuple[Launch, ...] = ()
        if rule:
            sorting = quantized.with_quantized_tokens(sorting, problem, target)
            workspaces |= quantized.quantized_workspaces("x", problem.tokens, problem.hidden, operands)
            workspaces |= quantized.quantized_workspaces("y", pairs, problem.intermediate, operands)
        if rule and not in_gemm:
            between = (quantized.quantize_launch("y", pairs, problem.intermediate, problem, target),)
        constants = self._gate_up_constants() | quantized.rule_constants(rule if in_gemm else None)
        y = {"result": "y_codes", "result_scales": "y_scales"} if in_gemm else {"result": "y"}
        outputs = {"result": "expert_outputs"}
        launches = (
            sorting,
            self._gemm("moe_gate_up", 0, constants, gate_up, self._inputs("x", "w1") | y),
            *between,
            self._gemm("moe_down", 1, self._down_constants(), down, self._inputs("y", "w2") | outputs),
            self._combine(),
        )
        workspaces["expert_outputs"] = 2 * pairs * problem.hidden
        return launches, workspaces | sorting_workspaces(problem, self.config.block_m)

    def _combine(self) -> Launch:
        problem = self.problem
        row_chunks = problem.hidden // _CHUNK_ELEMENTS
        return Launch(
            SOURCE,
            "moe_combine",
            constants={"T": problem.dtype, **routing_constants(problem)},
            threads=_FINISH_THREADS,
            grid=(problem.tokens, ceil_div(row_chunks, _FINISH_THREADS)),
            arguments={
                **routing_arguments(problem),
                **{name: name for name in ("expert_outputs", "out")},
                "row_chunks": row_chunks,
            },
        )

    def _direct(self) -> _Pipeline:
        problem, (first, second) = self.problem, self.gemms
        by_pair = (problem.topk, problem.tokens, ceil_div(problem.intermediate, first.block.n))
        by_token = (problem.tokens, ceil_div(problem.hidden, second.block.n))
        launches = (
            self._vector_product("gate_up", 0, by_pair, self._activation_constants(), rows="x", result="y"),
            self._vector_product("down", 1, by_token, {}, rows="y", result="out"),
        )
        return launches, {"y": 2 * problem.tokens * problem.topk * problem.intermediate}

    def _vector_product(
        self, name: str, g: int, grid: tuple[int, ...], constants: dict[str, Value], **buffers: str
    ) -> Launch:
        problem, gemm, form = self.problem, self.gemms[g], format_of(self.problem)
        tiling = {
            "block_n": gemm.block.n,
            "block_k": gemm.block.k,
            "waves_n": gemm.waves.n,
            "waves_k": gemm.waves.k,
        }
        constants = {**tiling, **constants, **self._common_constants(g), **routing_constants(problem)}
        threads = gemm.warps * self.target.wave_size
        if form.code:
            constants |= quantized.rule_constants(form.activations)
        return Launch(
            SOURCE,
            f"moe_quantized_direct_{name}" if form.code else f"moe_direct_{name}",
            constants,
            threads=threads,
            grid=grid,
            arguments={
                "rows": buffers["rows"],
                "weights": f"w{g + 1}_shuffled",
                **({"weight_scales": f"w{g + 1}_converted_scale"} if form.bits == 8 else {}),
                "result": buffers["result"],
                **({"bias": f"w{g + 1}_converted_bias"} if problem.bias else {}),
                **routing_arguments(problem),
                "topk_weights": "topk_weights",
                **{name: problem[name] for name in ("tokens", "hidden", "intermediate", "limit")},
            },
            dynamic_lds=staged_bytes(problem)[g],
            min_blocks=max(_RESIDENT_DIRECT_THREADS // threads, 1) if form.code else 1,
        )

    def _inputs(self, rows: str, weights: str) -> dict[str, str]:
        """Returns the buffers that a GEMM reads, besides the shuffled weights."""
        form = format_of(self.problem)
        if not form.activations:
            return {"rows": rows}
        scales = {"weight_scales": f"{weights}_converted_scale"} if form.bits == 8 else {}
        return {"rows": f"{rows}_codes", "row_scales": f"{rows}_scales", **scales}

    def _tiling_constants(self, g: int) -> dict[str, Value]:
        gemm = self.gemms[g]
        return {
            f"block_k{g}": gemm.block.k,
            f"warp_m{g}": 64 if gemm.warp_tile == WGMMA else gemm.warp.m,
            f"warp_k{g}": gemm.warp.k,
            **{f"warp_per_block_{axis}{g}": waves for axis, waves in gemm.waves._asdict().items()},
        }

    def _common_constants(self, g: int) -> dict[str, Value]:
        """Returns what every kernel that multiplies by the weights of GEMM `g` needs."""
        problem, operands = self.problem, self.gemms[g].operands
        return {
            "T": problem.dtype,
            "Weights": operands.weights,
            "scale_rows": operands.scale_rows,
            "stream_weights": self.config.stream_weights,
            "bias": problem.bias,
            "weight_on_input": problem.weight_on == "input",
        }

    def _activation_constants(self) -> dict[str, Value]:
        problem = self.problem
        return {
            "gate_up": problem.gating != "gate_only",
            "Activation": _ACTIVATIONS[problem.activation],
            "clamps": problem.limit > 0,
        }

    def _gate_up_constants(self) -> dict[str, Value]:
        return {**self._tiling_constants(0), **self._activation_constants(), "slice": self.gemms[0].block.n}

    def _down_constants(self) -> dict[str, Value]:
        return {**self._tiling_constants(1), "block_n1": self.gemms[1].block.n}

    def _gemm(
        self,
        function: str,
        g: int,
        constants: dict[str, Value],
        footprint: Footprint,
        buffers: dict[str, str],
    ) -> Launch:
        """Returns a launch with a block for each tile of rows and each slice of the columns of GEMM `g`."""
        problem, config, gemm = self.problem, self.config, self.gemms[g]
        slices = ceil_div(problem.hidden if g else problem.intermediate, gemm.block.n)
        blocks = most_tiles(problem, config.block_m) * slices
        return Launch(
            SOURCE,
            function,
            constants={
                **constants,
                **{name: config[name] for name in ("block_m", "pipeline_depth")},
                **self._common_constants(g),
                "lds_bytes": footprint.lds_bytes,
            },
            threads=footprint.threads,
            grid=(ceil_div(blocks, config.chiplets) * config.chiplets,),
            arguments={
                "rows": buffers["rows"],
                "w1": "w1_shuffled",
                "w2": "w2_shuffled",
                **buffers,
                **{f"{name}_bias": f"{name}_converted_bias" for name in ("w1", "w2") if problem.bias},
                **{name: name for name in sorting_workspaces(problem, config.block_m)},
                **{name: problem[name] for name in ("tokens", "hidden", "intermediate", "topk", "limit")},
                **{name: config[name] for name in ("group_m", "chiplets")},
                "slices": slices,
            },
            dynamic_lds=footprint.lds_bytes,
            min_blocks=2 if footprint.two_fit(self.target) else 1,
        )
