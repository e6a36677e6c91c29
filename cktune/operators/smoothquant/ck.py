"""Runs smoothquant with CK's Smoothquant kernel and its one-pass and two-pass pipelines."""

from collections.abc import Iterator

from cktune.core.cpp_recipe import CppRecipe, Default
from cktune.core.params import Config, Params, Problem
from cktune.core.plan import Launch, Plan, ceil_div
from cktune.core.target import Target
from cktune.operators import ck_base
from cktune.operators.ck_base import element_type, sequence
from cktune.operators.smoothquant.tiling import (
    CK_WIDTHS,
    MAX_ELEMENTS_PER_THREAD,
    TILE_PARAMETERS,
    block_m,
    block_n,
    block_threads,
    ck_dispatch,
    elements_per_thread,
)
from cktune.spec.rules import invalid_block, is_power_of_two, register_budget

_TALLEST_SHIPPED_TILE = 4


class CkSmoothquant(ck_base.CkImplementation):
    sweep = ck_base.CK_SWEEPS / "smoothquant.toml"
    parameters = TILE_PARAMETERS
    # Older versions of CK start a row's maximum at the least normal number instead of at zero.
    known_faults = ("zero and tiny rows",)

    def limit(self, problem: Problem, target: Target) -> str | None:
        if problem.out == "int8" and problem.rounding != "truncate":
            return "CK only truncates to int8"
        if problem.group or not problem.smooth or problem.out_max:
            return "CK's kernel has no group, smooth=false or out_max"
        if problem.out == "fp8_ocp" and target.fp8 != "ocp":
            return f"CK writes only FNUZ fp8 on {target.arch}"
        if _overflows(problem, _TALLEST_SHIPPED_TILE):
            return ck_base.TOO_LARGE.format("x and qy")
        return None

    def baseline(self, problem: Problem, target: Target) -> Config:
        return self._shipped_config(problem.n)

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        # CK's assertions admit fewer threads than a wave, and it then maps only some of the lanes.
        if not is_power_of_two(config.thread_per_block_n) or config.thread_per_block_n < target.wave_size:
            return f"thread_per_block_n must be {target.wave_size} times a power of two"
        if problem.n % config.vector_n:
            return "vector_n must divide n"
        if not config.two_pass and block_n(config) < problem.n:
            return "one pass needs a tile as wide as the row"
        if not config.pad_n and problem.n % block_n(config):
            return "without pad_n the tile's width must divide n"
        if elements_per_thread(config) > MAX_ELEMENTS_PER_THREAD:
            return f"a thread holds at most {MAX_ELEMENTS_PER_THREAD} elements"
        if _overflows(problem, block_m(config)):
            return ck_base.TOO_LARGE.format("x and qy in whole tiles")
        return invalid_block(block_threads(config), target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        if (
            config.vector_n < 8
            and problem.n % (2 * config.vector_n) == 0
            and problem.n > 512 * config.vector_n
        ):
            return "a wider vector fits"
        if config.two_pass:
            return "the row fits in one tile" if block_n(config) >= problem.n else None
        if block_n(config) > max(problem.n * 1.5, target.wave_size * config.vector_n):
            return "a third of the tile is padding"
        # x, smscale and y are all in registers at once.
        return (
            "the tile would spill"
            if 2 * elements_per_thread(config) > register_budget(block_threads(config), target)
            else None
        )

    def plan(self, problem: Problem, config: Config, target: Target) -> Plan:
        out = "int8" if problem.out == "int8" else "fp8"
        types = {"XDataType": element_type(problem.dtype), "QYDataType": element_type(out)}
        template_arguments = Params(types, **_shape(config))
        launch = Launch(
            ck_base.CK_KERNELS / "smoothquant.hip",
            "ck_smoothquant",
            constants=template_arguments,
            threads=block_threads(config),
            grid=(ceil_div(problem.m, block_m(config)),),
            arguments={
                **{name: name for name in ("x", "smscale", "qy", "yscale")},
                **{name: problem[name] for name in ("m", "n", "x_stride", "y_stride")},
            },
            toolchain=ck_base.TOOLCHAIN,
        )
        return Plan((launch,), details=template_arguments)

    def cpp_recipe(self, problem: Problem, target: Target) -> CppRecipe:
        return CppRecipe(
            includes=("ck_tile/ops/reduce.hpp", "ck_tile/ops/smoothquant.hpp"),
            aliases=Params(
                Shape="cktune::BlockShape<BlockTile, ThreadPerBlock, Vector>",
                Problem="ck_tile::SmoothquantPipelineProblem<XDataType, float, float, float, QYDataType, "
                "Shape, kPadN, kTwoPass>",
                Pipeline="std::conditional_t<kTwoPass, ck_tile::SmoothquantPipelineTwoPass<Problem>, "
                "ck_tile::SmoothquantPipelineOnePass<Problem>>",
                Kernel="ck_tile::Smoothquant<Pipeline>",
            ),
            runs_when=f"m * n <= {ck_base.MAX_BYTES // 2}",
            defaults=tuple(self._dispatch_table()),
        )

    def _shipped_config(self, n: int) -> Config:
        """Returns the config that CK dispatches to. CK looks only at n, even if a stride misaligns it."""
        return self.config(**ck_dispatch(Problem(n=n, x_stride=n, y_stride=n)))

    def _dispatch_table(self) -> Iterator[Default]:
        """Yields CK's dispatch as C++ conditions with their template arguments, in the order tested."""
        for width in (*CK_WIDTHS, None):
            # These four sizes have 8, 4, 2 and 1 as their widest vectors.
            end = width or 2 * CK_WIDTHS[-1]
            row = {vector: self._shipped_config(end - vector % 8) for vector in (8, 4, 2, 1)}
            for vector, config in row.items():
                if config != row.get(vector // 2):
                    tests = [f"n <= {width}"] * bool(width) + [f"n % {vector} == 0"] * (vector > 1)
                    yield Default(" && ".join(tests) or "true", _shape(config))


def _shape(config: Config) -> Params:
    return Params(
        BlockTile=sequence(block_m(config), block_n(config)),
        ThreadPerBlock=sequence(config.thread_per_block_m, config.thread_per_block_n),
        Vector=sequence(1, config.vector_n),
        kPadN=config.pad_n,
        kTwoPass=config.two_pass,
    )


def _overflows(problem: Problem, tile_rows: int) -> bool:
    """Returns whether CK's 32-bit offsets overflow. CK computes them for a tile's padding rows too."""
    rows = ceil_div(problem.m, tile_rows) * tile_rows
    return bool(rows * max(2 * problem.x_stride, problem.y_stride) > ck_base.MAX_BYTES)


IMPLEMENTATION = CkSmoothquant()
