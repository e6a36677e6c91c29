"""The Triton block-fp8 GEMM of vLLM or SGLang."""

from collections.abc import Mapping, Sequence

from cktune.core.params import Config, Params, Problem
from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.operators.gemm.operands import weight_tensors, x_dtype
from cktune.operators.gemm.peers.bounds import reference_with_late_bias
from cktune.operators.serving.base import ServerKernel
from cktune.operators.serving.tiles import LAUNCH_PARAMETERS, computes_in_fnuz
from cktune.spec.setting import Setting
from cktune.spec.tensor import Tensor
from cktune.store.files import SWEEPS

_HOPPER_KEYS = ("SPLIT_K", "SWAP_AB")
# Splitting K gains nothing once the tiles alone fill the chip.
_MOST_SPLIT_BLOCKS_A_UNIT = 8


class ServerGemm(ServerKernel):
    operator = "gemm"
    rows = "m"
    parameters = (
        Setting("BLOCK_SIZE_M", 64, "rows in a tile"),
        Setting("BLOCK_SIZE_N", 64, "columns in a tile"),
        Setting("BLOCK_SIZE_K", 128, "the step along K"),
        *LAUNCH_PARAMETERS,
        Setting("SPLIT_K", 1, "SGLang on sm_90: blocks that share out K; a second launch adds their sums"),
        Setting("SWAP_AB", False, "SGLang on sm_90: whether the weights are the left operand"),
    )
    sweep = SWEEPS / "servers" / "gemm.toml"
    usual_options = Params(quant="fp8_block")
    check_sizes = ("19x136x384",)
    coarser_reference = staticmethod(reference_with_late_bias)
    has_hopper_kernel = False
    """Whether it has a second kernel for sm_90, which takes SPLIT_K and SWAP_AB."""

    def weights(self, problem: Problem) -> Mapping[str, Tensor]:
        return weight_tensors(problem)

    def other_tensors(self, problem: Problem) -> Sequence[str]:
        return "x", "x_scale"

    def named_widths(self, problem: Problem) -> Mapping[str, int]:
        return {"N": problem.n, "K": problem.k}

    def uses_fnuz(self, target: Target) -> bool:
        # The weights must match x, whose type follows the target.
        return computes_in_fnuz(target)

    def refused_keys(self, config: Config, target: Target) -> set[str]:
        return super().refused_keys(config, target).union(() if _is_for_hopper(config) else _HOPPER_KEYS)

    def unsupported(self, problem: Problem, target: Target) -> str | None:
        if problem.quant != "fp8_block":
            return f"{self.provider}'s GEMM is tuned only with -O quant=fp8_block"
        if reason := super().unsupported(problem, target):
            return reason
        kind, option = ("fnuz", "chip") if computes_in_fnuz(target) else ("ocp", "ocp")
        if x_dtype(problem, target) != f"fp8_{kind}":
            return f"{self.provider} quantises x to {kind.upper()} fp8 on {target.arch}. Use x_fp8={option}"
        return None

    def invalid(self, problem: Problem, config: Config, target: Target) -> str | None:
        if _is_for_hopper(config) and not (self.has_hopper_kernel and target.arch == "sm_90"):
            return "SPLIT_K and SWAP_AB are for SGLang on sm_90"
        if config.SPLIT_K.bit_count() > 1:
            return "SPLIT_K must be a power of two"
        return super().invalid(problem, config, target)

    def wasteful(self, problem: Problem, config: Config, target: Target) -> str | None:
        if ceil_div(problem.k, config.BLOCK_SIZE_K) < config.SPLIT_K:
            return "K has fewer steps than parts"
        tiles = ceil_div(problem.m, config.BLOCK_SIZE_M) * ceil_div(problem.n, config.BLOCK_SIZE_N)
        if config.SPLIT_K > 1 and tiles * config.SPLIT_K > _MOST_SPLIT_BLOCKS_A_UNIT * target.compute_units:
            return "fewer parts of K fill the chip"
        return super().wasteful(problem, config, target)


def _is_for_hopper(config: Config) -> bool:
    return bool(config.SPLIT_K > 1 or config.SWAP_AB)
