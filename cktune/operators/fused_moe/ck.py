"""CK's fused MoE GEMM, after the sorting and the weight shuffle that every provider shares."""

from cktune.core.cpp_recipe import CppRecipe, Default
from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Launch, Plan, ceil_div
from cktune.core.target import MAX_GRID_Y, Target
from cktune.operators import ck_base
from cktune.operators.ck_base import element_type, sequence
from cktune.operators.fused_moe import sort_and_shuffle
from cktune.operators.fused_moe.reference import reference_for_ck
from cktune.spec.setting import Setting

# The one tile that CK's assembly is written for.
_TOKENS, _INTERMEDIATE, _HIDDEN, _THREADS = 32, 512, 128, 256
# The interleaved loop stores each tile of the output two steps late. The code after it finishes two tiles
# from fixed buffers, with a stride that only the third step sets. CK checks for neither.
_PAIR = 2 * _HIDDEN
_ARCHES = ("gfx942", "gfx950")
_ACTIVATIONS = {"silu": "ck_tile::element_wise::Silu", "gelu": "ck_tile::element_wise::FastGeluAsm"}


class CkFusedMoe(ck_base.CkImplementation):
    revision = 3
    sweep = ck_base.CK_SWEEPS / "fused_moe.toml"
    parameters = (Setting("pipe_interleave", True, "mix the second GEMM's stores in among its MFMAs"),)
    coarser_reference = staticmethod(reference_for_ck)
    check_sizes = ("5x384x512x2x2", "37x512x1024x3x2")

    def limit(self, problem: Problem, target: Target) -> str | None:
        if problem.quant != "none":
            return "CK's MoE has 16-bit weights only"
        if (
            problem.activation not in _ACTIVATIONS
            or problem.limit
            or problem.bias
            or problem.weight_on == "input"
        ):
            return "CK's MoE has SiLU and GELU only, with no limit, no bias, and the weight on the output"
        if target.arch not in _ARCHES:
            return f"CK's MoE is written in the assembly of {' and '.join(_ARCHES)}"
        if problem.hidden % _HIDDEN or problem.intermediate % _INTERMEDIATE:
            return (
                f"CK's one MoE tile is not padded, so hidden must be a multiple of {_HIDDEN} "
                f"and intermediate of {_INTERMEDIATE}"
            )
        # Padding rows are given the token after the last.
        if 2 * problem.hidden * max(problem.tokens + 1, 2 * problem.intermediate) > ck_base.MAX_BYTES:
            return ck_base.TOO_LARGE.format("x and each expert's weights")
        if _tiles(problem) > MAX_GRID_Y:
            return f"CK's grid has a row for each {_TOKENS} routed tokens, and at most {MAX_GRID_Y}"
        return None

    def baseline(self, problem: Problem, target: Target) -> Config:
        """Returns CK's config, which interleaves, or the other one where that would be wrong."""
        return self.config(pipe_interleave=_can_interleave(problem))

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if config.pipe_interleave and not _can_interleave(problem):
            return f"pipe_interleave needs a hidden that is a multiple of {_PAIR}, and at least {2 * _PAIR}"
        return None

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        template_arguments = Params(
            DataType=element_type(problem.dtype),
            GateActivation=_ACTIVATIONS[problem.activation],
            IsGateOnly=problem.gating == "gate_only",
            BlockTile_0=sequence(_TOKENS, _INTERMEDIATE, _HIDDEN),
            BlockTile_1=sequence(_TOKENS, _HIDDEN, _INTERMEDIATE),
            WarpPerBlock=sequence(1, 4, 1),
            WarpTile=sequence(16, 16, 32),
            PipeInterleave=config.pipe_interleave,
        )
        workspaces, layout = (
            sort_and_shuffle.sorting_workspaces(problem, _TOKENS),
            sort_and_shuffle.weight_layout(problem, target),
        )
        gemms = Launch(
            ck_base.CK_KERNELS / "fused_moe.hip",
            "ck_fused_moe",
            constants=template_arguments,
            threads=_THREADS,
            grid=(problem.intermediate // _INTERMEDIATE, _tiles(problem)),
            arguments={
                **{name: name for name in ("x", "out", *layout.buffers, *workspaces)},
                **{name: problem[name] for name in ("tokens", "hidden", "intermediate", "experts", "topk")},
            },
            toolchain=ck_base.TOOLCHAIN,
        )
        sorting = sort_and_shuffle.sorting_launch(
            problem, _TOKENS, "out", 2 * problem.tokens * problem.hidden
        )
        return Plan((sorting, gemms), workspaces, layout, template_arguments)

    def cpp_recipe(self, problem: Problem, target: Target) -> CppRecipe:
        return CppRecipe(
            includes=("ck_tile/host/kernel_launch.hpp", "ck_tile/ops/fused_moe.hpp"),
            aliases=Params(
                Shape="ck_tile::FusedMoeGemmShape<BlockTile_0, WarpPerBlock, WarpTile, "
                "BlockTile_1, WarpPerBlock, WarpTile>",
                Traits="ck_tile::FusedMoeGemmTraits<IsGateOnly, false, 1, "
                "ck_tile::FusedMoeGemmWeightPermuteEnum::b_nr_kr_waveflatten, false, false, PipeInterleave>",
                Problem="ck_tile::FusedMoeGemmPipelineProblem<DataType, DataType, DataType, float, DataType, "
                "float, float, float, float, float, int, GateActivation, Shape, Traits>",
                Pipeline="ck_tile::FusedMoeGemmPipeline_FlatmmUk<Problem>",
                Partitioner="ck_tile::FusedMoeGemmTilePartitioner_Linear<Shape>",
                Kernel="ck_tile::FusedMoeGemmKernel<Partitioner, Pipeline, void>",
            ),
            runs_when=f"hidden % {_HIDDEN} == 0 && intermediate % {_INTERMEDIATE} == 0",
            defaults=(
                Default(f"hidden % {_PAIR} == 0 && hidden >= {2 * _PAIR}", Params(PipeInterleave=True)),
                Default("true", Params(PipeInterleave=False)),
            ),
            notes=(
                "Timed with -DCK_TILE_BUFFER_LOAD_AGPR=1 and -DCK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=4.",
                f"Shuffle the weights for a 16x32 warp tile, and sort tokens in units of {_TOKENS}.",
            ),
        )


def _can_interleave(problem: Problem) -> bool:
    return bool(problem.hidden % _PAIR == 0 and problem.hidden >= 2 * _PAIR)


def _tiles(problem: Problem) -> int:
    """Returns how many tiles CK launches. Those that the routing leaves empty end at once."""
    return ceil_div(sort_and_shuffle.sorted_capacity(problem, _TOKENS), _TOKENS)


IMPLEMENTATION = CkFusedMoe()
