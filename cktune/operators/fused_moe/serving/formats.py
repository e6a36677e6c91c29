"""How both servers describe a format to their config lookup, and which clamps their activations have."""

from dataclasses import dataclass

from cktune.core.params import Problem
from cktune.spec.quantization import format_of

TYPE_NAMES = {"none": None, "fp8_block": "fp8_w8a8", "fp8_channel": "fp8_w8a8", "int4": "int4_w4a16"}
"""The `dtype` in a file's name, for each format that the servers' Triton MoE has."""


def block_shape(problem: Problem) -> list[int] | None:
    """Returns the rows and columns that share a weight scale. For int4 the servers write the rows as 0."""
    form = format_of(problem)
    if not form.group:
        return None
    return [0 if problem.quant == "int4" else form.scale_rows, form.group]


@dataclass(frozen=True)
class Limits:
    """The values of the option `limit` that a server's activation takes."""

    listed: tuple[float, ...] = (0,)
    any_positive: bool = False

    def admit(self, limit: float) -> bool:
        return limit in self.listed or (self.any_positive and limit > 0)

    def __str__(self) -> str:
        if self.any_positive:
            return "with a limit"
        return "with " + " or ".join(f"limit={limit:g}" if limit else "no limit" for limit in self.listed)
